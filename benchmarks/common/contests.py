"""The benchmark competitions, and their scoring by code that shares nothing with blendr."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

DATA_DIRECTORY = Path(os.environ.get("BLENDR_DATA", Path(__file__).parents[3] / "shared" / "data"))
PLAYGROUND_METRICS = {"s6e10": "auc", "s4e10": "auc", "s4e4": "rmsle"}


def read_text_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@dataclass
class Contest:
    """A directory with train, test, sample_submission and solution files, and `task.json`."""

    directory: Path

    def __post_init__(self) -> None:
        self.name = self.directory.name
        self.task = json.loads((self.directory / "task.json").read_text())
        self.metric = self.task["metric"]
        target = self.task["target"]
        self.targets = [target] if isinstance(target, str) else target

    def get_init_arguments(self) -> list[str]:
        options = [f"--{key}={value}" for key, value in self.init_options.items()]
        return ["init", str(self.directory), "--metric", self.metric, *options]

    @property
    def init_options(self) -> dict[str, str]:
        return {key: str(self.task[key]) for key in ("positive", "group", "time") if key in self.task}

    def compute_error(self, submission: Path) -> float:
        """The private-leaderboard error of a submission file: 1 - score where 1 is perfect."""
        y_true = read_text_table(self.directory / "solution.csv").set_index(self.task["id"])
        submitted = read_text_table(submission).set_index(self.task["id"]).loc[y_true.index]
        return float(np.mean([self._compute_target_error(y_true[target], submitted) for target in self.targets]))

    def _compute_target_error(self, y_true: pd.Series, submitted: pd.DataFrame) -> float:
        if self.metric == "map@3":
            guesses = submitted[y_true.name].str.split()
            pairs = zip(guesses, y_true, strict=True)
            precisions = [1 / (ranking.index(label) + 1) if label in ranking[:3] else 0 for ranking, label in pairs]
            return 1 - float(np.mean(precisions))
        if self.task["kind"] == "multiclass":
            classes = sorted(y_true.unique())
            columns = submitted[[f"{y_true.name}_{label}" for label in classes]].astype(float)
            return metrics.log_loss(y_true, columns.div(columns.sum(axis=1), axis=0), labels=classes)
        values = submitted[y_true.name].astype(float)
        if self.metric in ("auc", "logloss"):
            positive = y_true == str(self.task.get("positive", 1))
            if self.metric == "auc":
                return 1 - metrics.roc_auc_score(positive, values)
            return metrics.log_loss(positive, values)
        if self.metric == "qwk":
            return 1 - metrics.cohen_kappa_score(y_true.astype(int), values.astype(int), weights="quadratic")
        return {
            "rmse": metrics.root_mean_squared_error,
            "rmsle": metrics.root_mean_squared_log_error,
            "mae": metrics.mean_absolute_error,
        }[self.metric](y_true.astype(float), values)


def print_error_ratios(ratios: dict[str, list[float]]) -> None:
    for rival, rival_ratios in ratios.items():
        win_count = sum(ratio < 1 for ratio in rival_ratios)
        print(f"against {rival}: lower on {win_count} of {len(rival_ratios)}, mean ratio {np.mean(rival_ratios):.4f}")


def load_contests(names: list[str] | None = None) -> list[Contest]:
    contests = [Contest(path.parent) for path in sorted(DATA_DIRECTORY.glob("competitions/*/task.json"))]
    return [contest for contest in contests if not names or contest.name in names]
