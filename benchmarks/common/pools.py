"""Pools of members with test rows: ready-made, AutoGluon's, real competitors', and variations on each."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

from benchmarks.common.contests import DATA_DIRECTORY


@dataclass
class TestPool:
    """`oof` and `test` are rows x members [x classes]; classes are numbered from 0."""

    name: str
    metric: str
    oof: np.ndarray
    y: np.ndarray
    test: np.ndarray
    y_test: np.ndarray
    folds: np.ndarray | None = None

    @property
    def is_classification(self) -> bool:
        return self.metric in ("auc", "logloss", "map@3")

    def compute_error(self, y: np.ndarray, decisions: np.ndarray) -> float:
        """Scored by scikit-learn. Raw predictions are first rounded, or turned into three guesses."""
        if self.metric == "qwk":
            levels = np.arange(self.y.min(), self.y.max() + 1)
            ratings = np.clip(np.rint(decisions), levels[0], levels[-1]).astype(int)
            return 1 - metrics.cohen_kappa_score(y, ratings, labels=levels, weights="quadratic")
        if self.metric == "map@3":
            guesses = np.argsort(-decisions, axis=1)[:, :3] if decisions.dtype.kind == "f" else decisions
            return 1 - float(((guesses == y[:, None]) @ [1, 1 / 2, 1 / 3]).mean())
        decisions = np.asarray(decisions, dtype=float)
        if self.metric == "logloss" and decisions.ndim == 2:
            return metrics.log_loss(
                y, decisions / decisions.sum(axis=1, keepdims=True), labels=range(decisions.shape[1])
            )
        if self.metric == "auc":
            return 1 - metrics.roc_auc_score(y, decisions)
        if self.metric == "rmsle":
            return metrics.root_mean_squared_log_error(y, decisions.clip(0))
        score_functions = {
            "logloss": metrics.log_loss,
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
        }
        return score_functions[self.metric](y, decisions)

    def find_best_member(self) -> int:
        return int(np.argmin([self.compute_error(self.y, self.oof[:, m]) for m in range(self.oof.shape[1])]))

    def subsample(self, seed: int) -> "TestPool":
        """Seed 0 is the pool itself; others keep a random 30 to 100% of the rows and of the members."""
        if seed == 0:
            return self
        rng = np.random.default_rng(seed)
        rows, members = (
            np.sort(rng.permutation(count)[: max(3, round(count * rng.uniform(0.3, 1)))])
            for count in self.oof.shape[:2]
        )
        folds = None if self.folds is None else self.folds[rows]
        return replace(self, oof=self.oof[rows][:, members], y=self.y[rows], test=self.test[:, members], folds=folds)


def load_pool(path: Path, name: str) -> TestPool:
    task = json.loads((DATA_DIRECTORY / "competitions" / name / "task.json").read_text())
    with np.load(path) as arrays:
        oof, test = (np.moveaxis(arrays[key], 0, 1) for key in ("oof", "test"))
        y, y_test = arrays["y"], arrays["y_test"]
        if task["metric"] == "qwk" and oof.ndim == 3:  # classifiers' probabilities, as expected ratings
            oof, test, y, y_test = (
                oof @ arrays["classes"],
                test @ arrays["classes"],
                *(arrays["classes"][c] for c in (y, y_test)),
            )
        return TestPool(name, task["metric"], oof, y, test, y_test, arrays["fold"])


def load_ready_pools() -> list[TestPool]:
    return [load_pool(path, path.parent.name) for path in sorted(DATA_DIRECTORY.glob("competitions/*/pool.npz"))]


def load_autogluon_pools(directory: Path) -> list[TestPool]:
    """Load the pools that autogluon_fit.py wrote to `directory`."""
    pools = [load_pool(path, path.stem) for path in sorted(directory.glob("*.npz"))]
    return [pool for pool in pools if pool.oof.shape[1] >= 3]


def load_competitor_pools(seed: int) -> Iterator[TestPool]:
    """Real competitors' members have no scored test rows, so a random 40% of their OOF rows is held out."""
    for name, metric, oof, y in (_load_aes2(), _load_pawpularity(), _load_plasticc()):
        rows = np.random.default_rng(seed).permutation(len(y))
        test, train = np.split(rows, [int(0.4 * len(y))])
        yield TestPool(name, metric, oof[train], y[train], oof[test], y[test])


def _load_aes2() -> tuple[str, str, np.ndarray, np.ndarray]:
    directories = sorted((DATA_DIRECTORY / "foreign/aes2/ensemble2").iterdir())
    tables = [
        pd.concat(pd.read_csv(f, dtype={"essay_id": str}) for f in sorted(directory.iterdir()))
        for directory in directories
    ]
    return "aes2", "qwk", np.column_stack([table.raw_pred for table in tables]), tables[0].score.to_numpy()


def _load_pawpularity() -> tuple[str, str, np.ndarray, np.ndarray]:
    tables = [pd.read_csv(path) for path in sorted(DATA_DIRECTORY.glob("foreign/pawpularity/output/v*/oof.csv"))]
    return "pawpularity", "rmse", 100 * np.column_stack([t.pred for t in tables]), tables[0].Pawpularity.to_numpy()


def _load_plasticc() -> tuple[str, str, np.ndarray, np.ndarray]:
    tables = [
        pd.read_csv(path).iloc[:, :14] for path in sorted(DATA_DIRECTORY.glob("foreign/plasticc/oof_preds_*/*.csv"))
    ]
    y_true = pd.read_csv(DATA_DIRECTORY / "foreign/plasticc/input/training_set_metadata.csv").target
    return "plasticc", "logloss", np.stack(tables, axis=1), np.unique(y_true, return_inverse=True)[1]
