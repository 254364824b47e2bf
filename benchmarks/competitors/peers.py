"""What the scripts of other AutoML tools share: the tables that a tool is given, and its submission."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common.contests import Contest, load_contests

# Given the contest, a target, the seconds for it, a working directory, and the options. Gives the test rows'
# values or, for classes, a column of probabilities for each label.
FitFunction = Callable[[Contest, str, float, str, argparse.Namespace], pd.Series | pd.DataFrame]


def read_table(contest: Contest, file: str) -> pd.DataFrame:
    return pd.read_csv(contest.directory / file, parse_dates=[contest.task["time"]] if "time" in contest.task else None)


def read_train_table(contest: Contest, target: str) -> pd.DataFrame:
    unused_columns = [contest.task["id"], *(t for t in contest.targets if t != target)]
    train = read_table(contest, "train.csv").drop(columns=unused_columns)
    return train.assign(**{target: np.log1p(train[target])}) if contest.metric == "rmsle" else train


def build_submission_columns(contest: Contest, target: str, predicted: pd.Series | pd.DataFrame) -> dict[str, object]:
    """The submission's columns for one target."""
    if contest.metric == "rmsle":
        return {target: np.expm1(predicted).clip(lower=0)}
    if contest.task["kind"] in ("regression", "ordinal"):
        return {target: predicted}
    if contest.metric == "map@3":
        top = predicted.columns.to_numpy()[np.argsort(-predicted.to_numpy(), axis=1)[:, :3]]
        return {target: [" ".join(row) for row in top]}
    if contest.task["kind"] == "multiclass":
        return {f"{target}_{label}": predicted[label] for label in predicted}
    return {target: predicted[contest.task.get("positive", 1)]}


def main(parser: argparse.ArgumentParser, fit: FitFunction) -> None:
    """Writes OUT/NAME.csv for each competition."""
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=240)
    options = parser.parse_intermixed_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for contest in load_contests(options.names):
        started, submission = time.perf_counter(), read_table(contest, "test.csv")[[contest.task["id"]]]
        for target in contest.targets:
            with tempfile.TemporaryDirectory() as directory:
                predicted = fit(contest, target, options.seconds / len(contest.targets), directory, options)
            submission = submission.assign(**build_submission_columns(contest, target, predicted))
        submission.to_csv(path := options.out / f"{contest.name}.csv", index=False)
        print(
            f"{contest.name:20} error {contest.compute_error(path):.6g} in {time.perf_counter() - started:.0f} s",
            flush=True,
        )
