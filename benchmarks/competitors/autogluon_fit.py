"""Fit AutoGluon on each competition; keep its submission, and its bagged models as a pool.

python -m benchmarks.competitors.autogluon_fit OUT [--seconds 240] [--preset best_quality]
    [--pools] [--latency] [--no-stacking] [NAME...]
"""

import argparse
import os
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor
from sklearn.model_selection import KFold

from benchmarks.common.contests import Contest
from benchmarks.common.latency import describe_latency
from benchmarks.competitors.peers import main, read_table, read_train_table

METRICS = {
    "auc": "roc_auc",
    "logloss": "log_loss",
    "map@3": "log_loss",
    "qwk": "quadratic_kappa",
    "rmse": "rmse",
    "rmsle": "rmse",  # on log1p of the target
    "mae": "mae",
}
PROBLEMS = {"multilabel": "binary", "ordinal": "multiclass"}


def fit_and_predict(
    contest: Contest, target: str, seconds: float, directory: str, options: argparse.Namespace
) -> pd.Series | pd.DataFrame:
    structure = {f"{key}_on": contest.task[key] for key in ("group", "time") if key in contest.task}
    kind = contest.task["kind"]
    predictor = TabularPredictor(
        target,
        problem_type=PROBLEMS.get(kind, kind),
        eval_metric=METRICS[contest.metric],
        path=directory,
        verbosity=0,
        learner_kwargs={"label_count_threshold": 1},
    )
    # A share of the time is too short for AutoGluon's trial of stacking, which then leaves it unable to fit.
    skips_stacking = options.no_stacking or len(contest.targets) > 1
    stacking = {"dynamic_stacking": False, "num_stack_levels": 0} if skips_stacking else {}
    start_seconds = get_cpu_seconds()
    predictor.fit(
        read_train_table(contest, target),
        presets=options.preset,
        time_limit=seconds,
        num_cpus=joblib.cpu_count(),
        validation_structure=structure or None,
        **stacking,
    )
    test = read_table(contest, "test.csv")
    if options.latency:
        print_latency(predictor, test, get_cpu_seconds() - start_seconds)
    if options.pools and len(contest.targets) == 1 and "time" not in contest.task:
        save_pool(contest, predictor, test, options.out / f"{contest.name}.npz")
    return predictor.predict(test) if kind in ("regression", "ordinal") else predictor.predict_proba(test)


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its finished children."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def print_latency(predictor: TabularPredictor, test: pd.DataFrame, fit_seconds: float) -> None:
    """Print the speed of the best model, held in memory, with what the fit has built."""
    used_names = predictor.persist()
    print(f"The fit got {fit_seconds:.0f} CPU seconds for {', '.join(predictor.model_names())}")
    print(f"{describe_latency(predictor.predict, test)}, with {', '.join(used_names)}", flush=True)


def save_pool(contest: Contest, predictor: TabularPredictor, test: pd.DataFrame, path: Path) -> None:
    """The first-level models, in the layout of the ready pools."""
    names = predictor.model_names(level=1, can_infer=True)
    y, y_test = (pd.read_csv(contest.directory / f)[predictor.label].to_numpy() for f in ("train.csv", "solution.csv"))
    oof, test_predictions = (
        np.stack([np.asarray(predictions[name]) for name in names])
        for predictions in (
            predictor.predict_proba_multi(data, models=names)
            if predictor.can_predict_proba
            else predictor.predict_multi(data, models=names)
            for data in (None, test)
        )
    )
    classes = np.array([])
    if predictor.can_predict_proba:
        classes = np.array(predictor.class_labels)
        y, y_test = (pd.Index(classes).get_indexer(labels) for labels in (y, y_test))
        if len(classes) == 2:
            oof, test_predictions = oof[..., 1], test_predictions[..., 1]
    elif contest.metric == "rmsle":
        oof, test_predictions = np.expm1(oof), np.expm1(test_predictions)
    fold = np.empty(len(y), dtype=int)
    for fold_index, (_, validation_indices) in enumerate(KFold(5, shuffle=True, random_state=42).split(y)):
        fold[validation_indices] = fold_index
    np.savez(path, names=names, oof=oof, test=test_predictions, y=y, y_test=y_test, fold=fold, classes=classes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="best_quality")
    parser.add_argument("--pools", action="store_true", help="also write OUT/NAME.npz, where a pool's layout fits")
    parser.add_argument("--latency", action="store_true", help="also print the CPU time of prediction")
    parser.add_argument("--no-stacking", action="store_true", help="leave out stacking and its trial")
    for library in ("lightgbm", "xgboost", "catboost", "torch"):  # so that imports use none of the time limit
        import_module(library)
    main(parser, fit_and_predict)
