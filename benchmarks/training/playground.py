"""`init`, `run` and `blend` with defaults on the Kaggle Playground competitions.

python -m benchmarks.training.playground DIRECTORY [NAME...] [--no-extra] [--holdout]

DIRECTORY keeps the workspaces. --holdout makes a fifth of the train table the test table, and compares the blend's gain
over the member `lgbm` that is shown with its gain on those rows.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd
from sklearn import metrics
from sklearn.model_selection import train_test_split

import blendr
from benchmarks.common.contests import DATA_DIRECTORY, PLAYGROUND_METRICS
from benchmarks.training.competitions import run_command


def hold_out_rows(source: Path, destination: Path) -> pd.Series:
    """Write a train and a test table from the train table in `source`, and return the test labels by id."""
    target = pd.read_parquet(source / "sample_submission.parquet").columns[-1]
    train, test = train_test_split(pd.read_parquet(source / "train.parquet"), test_size=0.2, random_state=0)
    destination.mkdir(parents=True, exist_ok=True)
    train.to_parquet(destination / "train.parquet", index=False)
    test.drop(columns=target).to_parquet(destination / "test.parquet", index=False)
    test[["id"]].assign(**{target: 0.5}).to_parquet(destination / "sample_submission.parquet", index=False)
    return test.set_index("id")[target]


def compute_test_error(directory: Path, member_names: list[str], labels: pd.Series, metric: str) -> float:
    path = directory / f"holdout_{len(member_names)}.csv"
    run_command(directory, "submit", *member_names, "--out", path.name)
    predictions = pd.read_csv(path, index_col="id").loc[labels.index, labels.name]
    if metric == "auc":
        return 1 - metrics.roc_auc_score(labels, predictions)
    return metrics.root_mean_squared_log_error(labels, predictions)


def run_competition(name: str, directory: Path, uses_extra: bool, holds_out: bool) -> None:
    source, metric = DATA_DIRECTORY / "playground" / name, PLAYGROUND_METRICS[name]
    directory.mkdir(parents=True, exist_ok=True)
    labels = hold_out_rows(source, directory / "data") if holds_out else None
    extra_options = ["--extra", str(source / "original.parquet")] if uses_extra else []
    run_command(directory, "init", "data" if holds_out else str(source), "--metric", metric, *extra_options)
    start_time = time.perf_counter()
    run_command(directory, "run")
    minutes = (time.perf_counter() - start_time) / 60
    blend = json.loads(run_command(directory, "blend", "--json"))
    ws = blendr.open(directory)
    members = [info for info in ws.list() if info["kind"] == "trained"]
    for info in members:
        print(f"  {info['score']:.5f} {info['seconds']:5.0f} s  {info['name']}")
    print(f"{name}: {len(members)} members in {minutes:.1f} min, cross-fitted {blend['score']:.5f}", flush=True)
    if labels is not None:
        shown_errors = list(map(ws.competition.metric.score_to_error, (blend["score"], ws.load("lgbm").score)))
        test_errors = [compute_test_error(directory, names, labels, metric) for names in ([], ["lgbm"])]
        for kind, (blend_error, member_error) in {"shown": shown_errors, "test": test_errors}.items():
            print(
                f"  {kind}: blend {blend_error:.5f}, lgbm {member_error:.5f}, gain {1 - blend_error / member_error:.2%}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-extra", action="store_true")
    parser.add_argument("--holdout", action="store_true")
    options = parser.parse_intermixed_args()
    for name in options.names or PLAYGROUND_METRICS:
        run_competition(name, options.directory / name, not options.no_extra, options.holdout)
