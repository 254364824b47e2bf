"""The default blend with and without `pipelines/more/level2.py`, on copies of trained workspaces.

python -m benchmarks.training.level2 DIRECTORY [NAME...]

DIRECTORY has a workspace per competition, as `benchmarks.training.competitions --directory` leaves them.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

import blendr
from benchmarks.common.contests import Contest, load_contests
from blendr.training.starters import STARTER_PIPELINES_DIRECTORY
from blendr.workspace import Workspace

EXAMPLE_SCRIPT = STARTER_PIPELINES_DIRECTORY / "more" / "level2.py"


def measure_errors(contest: Contest, ws: Workspace) -> tuple[float, float]:
    """Return the error that the default blend shows, and its test error."""
    shown_error = ws.competition.metric.score_to_error(ws.blend().score)
    return shown_error, contest.compute_error(ws.submit())


def measure_changes(contest: Contest, source: Path, copy: Path) -> tuple[float, float]:
    """Run the example in a `copy` of the workspace `source`; return the relative changes of `measure_errors`."""
    ws = blendr.open(shutil.copytree(source, copy, ignore=shutil.ignore_patterns(".blendr")))
    errors = measure_errors(contest, ws)
    if failures := ws.run(EXAMPLE_SCRIPT).failed:
        raise SystemExit(f"{contest.name}: {failures}")
    shown_change, test_change = np.divide(measure_errors(contest, ws), errors) - 1
    members = [info for info in ws.list() if info["kind"] != "blend"]
    seconds = [sum(info.get("seconds", 0) for info in members if info.get("level", 1) == level) for level in (1, 2)]
    cells = f"{seconds[0]:.0f} | {seconds[1]:.0f} | {errors[1]:.5g} | {test_change:+.2%} | {shown_change:+.2%}"
    print(f"| {contest.name} | {cells} |", flush=True)
    return shown_change, test_change


def main() -> None:
    """Print the change of both errors for each competition, and their means."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    contests = [contest for contest in load_contests(options.names) if (options.directory / contest.name).is_dir()]
    print("| competition | level 1, s | level 2, s | test error | change | change of the error shown |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as temporary:
        changes = [
            measure_changes(each, options.directory / each.name, Path(temporary, each.name)) for each in contests
        ]
    shown_changes, test_changes = np.transpose(changes)
    for label, values in (("test error", test_changes), ("optimism of the score", test_changes - shown_changes)):
        standard_error = values.std() / np.sqrt(max(len(values) - 1, 1))
        print(f"The mean change of the {label} is {values.mean():+.3%} (standard error {standard_error:.3%}).")


if __name__ == "__main__":
    main()
