"""Fit mljar-supervised in its `Compete` mode on each competition, and keep its submission.

python -m benchmarks.competitors.mljar_fit OUT [--seconds 240] [NAME...]
"""

import argparse
from pathlib import Path

import joblib
import pandas as pd
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from supervised import AutoML

from benchmarks.common.contests import Contest
from benchmarks.competitors.peers import main, read_table, read_train_table

# It has no kappa, so ratings are a regression, rounded.
METRICS = {"auc": "auc", "logloss": "logloss", "map@3": "logloss", "mae": "mae"}


def fit_and_predict(
    contest: Contest, target: str, seconds: float, directory: str, _: argparse.Namespace
) -> pd.Series | pd.DataFrame:
    train, test, kind = read_train_table(contest, target), read_table(contest, "test.csv"), contest.task["kind"]
    splits = None
    if "group" in contest.task:
        splits = list(GroupKFold(5).split(train, groups=train[contest.task["group"]]))
    if "time" in contest.task:
        train = train.sort_values(contest.task["time"], ignore_index=True)
        splits = list(TimeSeriesSplit(5).split(train))
    X, is_regression = train.drop(columns=target), kind in ("regression", "ordinal")
    codes, labels = pd.factorize(train[target], sort=True)
    automl = AutoML(
        results_path=str(Path(directory) / "run"),
        mode="Compete",
        ml_task="regression" if is_regression else f"{'multiclass' if len(labels) > 2 else 'binary'}_classification",
        eval_metric=METRICS.get(contest.metric, "rmse"),
        total_time_limit=int(seconds),
        validation_strategy={"validation_type": "custom"} if splits else "auto",
        n_jobs=joblib.cpu_count(),
        verbose=0,
    )
    automl.fit(X, train[target].astype(float) if is_regression else codes, cv=splits)
    if not is_regression:
        return pd.DataFrame(automl.predict_proba(test[X.columns]), columns=labels)
    predicted = pd.Series(automl.predict(test[X.columns]))
    return predicted.round().clip(labels.min(), labels.max()).astype(int) if kind == "ordinal" else predicted


if __name__ == "__main__":
    main(argparse.ArgumentParser(description=__doc__), fit_and_predict)
