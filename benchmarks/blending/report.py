"""Time `blendr report` beside the default `blendr blend` that it describes, each as a process of its own.

python -m benchmarks.blending.report [--rows 450000] [--members 110]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.blending.scale import fill_workspace
from benchmarks.common.processes import print_speedup, time_python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=450_000)
    parser.add_argument("--members", type=int, default=110)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        fill_workspace(root, options.rows, options.members)
        blend_timing = time_python("blendr blend", root, "-m", "blendr", "blend")
        report_timing = time_python("blendr report", root, "-m", "blendr", "report")
    print_speedup("report against the blend", blend_timing, report_timing)


if __name__ == "__main__":
    main()
