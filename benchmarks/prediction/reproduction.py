"""Export each trained workspace, delete it, and reproduce its submission in a new process.

python -m benchmarks.training.competitions --directory WORKSPACES
python -m benchmarks.prediction.reproduction WORKSPACES [NAME...]

A difference is the largest absolute one, divided by the largest absolute value of its column. For labels it is the
fraction of rows that differ. Times are CPU time on one thread, and the load time includes the imports.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common.contests import Contest, load_contests
from benchmarks.prediction.workspaces import copy_workspace

MAX_DIFFERENCE = 1e-5  # float32 rounding, accumulated over a model's layers
SINGLE_ROW_COUNT = 5
PREDICTION_SCRIPT = f"""
import json, time
start_time = time.process_time()
import blendr
predictor = blendr.load("predictor")
load_seconds = time.process_time() - start_time

import pandas as pd
predictor.submit("test.csv", "in_order.csv")
rows = pd.read_csv("test.csv")
start_time = time.process_time()
predictor.submit(rows.iloc[::-1], "reversed.csv")
batch_seconds = time.process_time() - start_time
start_time = time.process_time()
for index in range({SINGLE_ROW_COUNT}):
    predictor.submit(rows.iloc[[index * len(rows) // {SINGLE_ROW_COUNT}]], f"single_{{index}}.csv")
single_seconds = (time.process_time() - start_time) / {SINGLE_ROW_COUNT}
print(json.dumps([load_seconds, batch_seconds / len(rows), single_seconds]))
"""


def compute_difference(submission: pd.DataFrame, expected: pd.DataFrame) -> float:
    """Return the largest difference of any column, over the rows of `submission`. Both are indexed by id."""
    differences = []
    for name, expected_column in expected.items():
        values, expected_values = submission[name], expected_column.loc[submission.index]
        if pd.api.types.is_float_dtype(expected_column):
            differences.append(np.abs(values - expected_values).max(skipna=False) / expected_column.abs().max())
        else:
            differences.append((values != expected_values).mean())
    return float(np.max(differences))


def reproduce_submission(contest: Contest, source: Path, directory: Path) -> bool:
    """Print the table row of one competition, and return whether all differences are within `MAX_DIFFERENCE`."""
    workspace = copy_workspace(source, directory / "workspace")
    workspace.submit(out=directory / "expected.csv")
    workspace.export(directory / "predictor")
    shutil.rmtree(workspace.root)
    shutil.copy(contest.directory / "test.csv", directory)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", PREDICTION_SCRIPT], cwd=directory, env=environment)
    load_seconds, row_seconds, single_seconds = json.loads(output)

    def read_submissions(pattern: str) -> pd.DataFrame:
        paths = directory.glob(pattern)
        return pd.concat([pd.read_csv(path, index_col=0) for path in paths])

    expected = read_submissions("expected.csv")
    patterns = "in_order.csv", "reversed.csv", "single_*.csv"
    differences = [compute_difference(read_submissions(pattern), expected) for pattern in patterns]
    megabytes = sum(path.stat().st_size for path in (directory / "predictor").iterdir()) / 1e6
    cells = [contest.name, *(f"{difference:.1e}" for difference in differences), f"{megabytes:.0f}"]
    cells += [f"{load_seconds:.2f}", f"{row_seconds * 1e3:.2f}", f"{single_seconds * 1e3:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return all(difference <= MAX_DIFFERENCE for difference in differences)


def main() -> None:
    """Print one row per trained competition, and exit with 1 if any submission is not reproduced."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspaces", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    print("| competition | in order | reversed | one at a time | size, MB | load, s | per row, ms | single row, ms |")
    print("| --- " * 8 + "|")
    failed_names = []
    for contest in load_contests(options.names):
        source = options.workspaces / contest.name
        if not (source / "single.csv").exists():
            print(f"{source} is not trained yet", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as directory:
            if not reproduce_submission(contest, source, Path(directory)):
                failed_names.append(contest.name)
    if failed_names:
        sys.exit(f"Differences above {MAX_DIFFERENCE}: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
