"""Time `blendr import` of many CSV members beside a loop of pandas.read_csv, each as a process of its own.

python -m benchmarks.blending.importing [--members 60] [--rows 600000] [--metric auc] [--shuffled]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import blendr
from benchmarks.common.processes import print_speedup, time_python

PANDAS_LOOP = "import glob, pandas; tables = [pandas.read_csv(path) for path in glob.glob('team/*.csv')]"


def write_files(root: Path, member_count: int, row_count: int, is_shuffled: bool) -> None:
    """Write a competition, and in `team/` the OOF and test files of members of unequal quality."""
    rng = np.random.default_rng(0)
    ids, signal = np.arange(row_count + row_count // 3), rng.normal(size=row_count + row_count // 3)
    y = (signal + rng.normal(size=len(ids)) > 0).astype(int)
    pd.DataFrame({"id": ids, "y": y})[:row_count].to_csv(root / "train.csv", index=False)
    pd.DataFrame({"id": ids, "y": 0.5})[row_count:].to_csv(root / "sample_submission.csv", index=False)
    (root / "team").mkdir()
    for index in range(member_count):
        predictions = 1 / (1 + np.exp(rng.normal(0, rng.uniform(0.2, 1), len(ids)) - signal))
        for split, split_ids in (("oof", ids[:row_count]), ("test", ids[row_count:])):
            file_ids = rng.permutation(split_ids) if is_shuffled else split_ids
            table = pa.table({"id": file_ids, "pred": predictions[file_ids]})
            pyarrow.csv.write_csv(table, root / "team" / f"{split}_m{index}.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=60)
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--metric", default="auc")
    parser.add_argument("--shuffled", action="store_true", help="each member's rows in a different order")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_files(root, options.members, options.rows, options.shuffled)
        blendr.init(root, options.metric, root=root)
        os.sync()  # otherwise the import's own writes would wait for those files
        pandas_timing = time_python(f"pandas {pd.__version__}, read_csv loop", root, "-c", PANDAS_LOOP)
        blendr_timing = time_python("blendr import", root, "-m", "blendr", "import", "team")
    print_speedup("import against the loop", pandas_timing, blendr_timing)


if __name__ == "__main__":
    main()
