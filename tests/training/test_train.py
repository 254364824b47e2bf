"""`ws.train` and its options."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import TargetEncoder

import blendr
from blendr.features import Neighbourhoods, TargetEncoding
from blendr.models import LightGBM, Linear, NeuralNet, RandomForest, XGBoost
from blendr.training.config import MemberConfig
from blendr.training.scheduler import TaskState, TrainingScheduler

NUMERIC_COLUMNS = ["a", "b"]
DATA_DIRECTORY = Path("../data")


def rewrite_table(name, change):
    change(pd.read_csv(DATA_DIRECTORY / name)).to_csv(DATA_DIRECTORY / name, index=False)


class MaxLabelRegressor(RegressorMixin, BaseEstimator):
    """Predicts the largest label that it has seen."""

    def fit(self, X, y):
        self.largest_ = y.max()
        return self

    def predict(self, X):
        return np.full(len(X), self.largest_)


def test_an_estimator_s_predictions_equal_a_plain_loop(workspace):
    ws = workspace()
    member = ws.train("mine", LogisticRegression(), features=NUMERIC_COLUMNS)
    fits = [
        LogisticRegression().fit(ws.X[NUMERIC_COLUMNS].iloc[train_indices], ws.y[train_indices])
        for train_indices, _ in ws.folds
    ]
    oof = cross_val_predict(
        LogisticRegression(), ws.X[NUMERIC_COLUMNS], ws.y, cv=list(ws.folds), method="predict_proba"
    )
    assert np.allclose(member.oof, oof[:, 1:], atol=1e-4)
    assert np.allclose(
        member.test[:, 0], np.mean([f.predict_proba(ws.X_test[NUMERIC_COLUMNS])[:, 1] for f in fits], 0), atol=1e-4
    )
    assert member.score == pytest.approx(roc_auc_score(ws.y, oof[:, 1]))
    assert ws.load("mine").info["source"]["algorithm"] == "LogisticRegression"


def test_rmsle_is_learned_in_logs_and_stored_in_the_target_s_units(workspace):
    ws = workspace("regression", "rmsle")
    for name, options, transform, inverse_transform in [
        ("default", {}, np.log1p, np.expm1),
        ("custom", {"transform": (np.log, np.exp)}, np.log, np.exp),
    ]:
        log_predictions = cross_val_predict(Ridge(), ws.X[NUMERIC_COLUMNS], transform(ws.y), cv=list(ws.folds))
        expected = inverse_transform(log_predictions if options else np.maximum(log_predictions, 0))
        assert np.allclose(ws.train(name, Ridge(), features=NUMERIC_COLUMNS, **options).oof[:, 0], expected)


def test_weights_and_a_refit_equal_the_estimator_s_own(workspace):
    ws = workspace("regression", "rmse")
    weight = np.arange(300) % 3
    member = ws.train("mine", LinearRegression(), features=NUMERIC_COLUMNS, sample_weight=weight, refit=True)
    assert np.allclose(
        member.test[:, 0],
        LinearRegression().fit(ws.X[NUMERIC_COLUMNS], ws.y, weight).predict(ws.X_test[NUMERIC_COLUMNS]),
    )


def test_rows_of_weight_zero_have_no_effect(workspace):
    ws = workspace("regression", "rmse")
    member = ws.train("mine", MaxLabelRegressor(), sample_weight=ws.y < 2)
    assert member.oof.max() < 2 < ws.y.max()


def test_with_a_time_column_folds_see_the_past_and_the_test_rows_see_all(workspace):
    workspace("regression", "rmse")
    rewrite_table("train.csv", lambda table: table.assign(day=range(300), y=range(300)))
    ws = blendr.init(DATA_DIRECTORY, "rmse", time="day", force=True)
    extra = pd.DataFrame({"a": 0.0, "day": [120], "y": [120.5]})
    member = ws.train("mine", MaxLabelRegressor(), extra=extra)
    assert np.isnan(member.oof[:50]).all()
    assert np.array_equal(member.oof[50:, 0], np.arange(50, 300) // 50 * 50 - 1)
    assert (member.test == 299).all()


def test_extra_rows_are_learned_from_but_not_where_they_copy_a_held_out_row(workspace):
    ws = workspace("regression", "rmse")
    pd.concat([ws.X[:1].assign(y=99), ws.X[:1].assign(a=0.0, y=50)]).to_csv("original.csv", index=False)
    member = ws.train("mine", MaxLabelRegressor(), extra="original.csv")
    assert np.array_equal(member.oof[:, 0], np.where(ws.folds.row_folds == ws.folds.row_folds[0], 50, 99))


def test_extra_rows_of_a_held_out_group_are_held_out_too(workspace):
    ws = workspace("regression", "rmse", group="colour", folds=3)
    member = ws.train("mine", MaxLabelRegressor(), extra=pd.DataFrame({"a": [0.0], "colour": ["red"], "y": [99]}))
    assert np.array_equal(member.oof[:, 0] == 99, ws.X.colour != "red")


def test_extra_rows_are_matched_to_classes_by_label(workspace):
    ws = workspace("multiclass", "logloss")
    outliers = pd.DataFrame({"a": np.full(300, 50.0), "b": 0.0, "y": "dog"})
    rewrite_table("test.csv", lambda table: table.assign(a=50.0, b=0.0))
    ws = blendr.open()
    assert (
        ws.train("mine", RandomForest(n_estimators=10), features=NUMERIC_COLUMNS, extra=outliers).test.argmax(axis=1)
        == 1
    ).all()
    with pytest.raises(blendr.InputError, match="'y' is 'fox'"):
        ws.train("mine", Linear(), extra=outliers.assign(y="fox"))


def test_seeds_are_averaged_or_kept_apart(workspace):
    ws = workspace(folds=2)
    first, second = ws.sweep("forest", RandomForest(n_estimators=5), seed=[0, 1])
    assert second.name == "forest_seed=1"
    assert not np.array_equal(first.oof, second.oof)
    assert np.allclose(ws.train("both", RandomForest(n_estimators=5), seeds=2).oof, (first.oof + second.oof) / 2)


def test_a_sweep_makes_a_member_for_each_value(workspace):
    ws = workspace("regression", "rmse")
    swept = ws.sweep("ridge", Ridge(), alpha=[0.5, 1000], features=NUMERIC_COLUMNS)
    assert [member.name for member in swept] == ["ridge_alpha=0.5", "ridge_alpha=1000"]
    assert np.allclose(
        swept[1].oof[:, 0], cross_val_predict(Ridge(1000), ws.X[NUMERIC_COLUMNS], ws.y, cv=list(ws.folds))
    )


def test_test_columns_in_another_order_and_new_categories_change_nothing_else(workspace):
    before = workspace().train("lgbm", LightGBM()).test
    rewrite_table("test.csv", lambda table: table.assign(colour=["aqua", *table.colour[1:]]).iloc[:, ::-1])
    assert np.array_equal(blendr.open().train("lgbm", LightGBM()).test[1:], before[1:])


def test_no_option_lets_a_held_out_label_reach_its_fold(workspace):
    def predict_first_fold(ws):
        encoded = MemberConfig(Linear(), features=TargetEncoding("shop"))
        configs = [
            MemberConfig(LightGBM(), features=[TargetEncoding(pairs=True), Neighbourhoods()]),
            MemberConfig(LightGBM(), boost_from=encoded),
            MemberConfig(XGBoost(), pseudo_labels=0.5),
            MemberConfig(NeuralNet(layers=[8], epochs=3)),
            MemberConfig(Linear(), features=[lambda table: table[["shop"]], TargetEncoder()]),
        ]
        scheduler = TrainingScheduler(ws.trainer.executor)
        states = [TaskState(name="member", task=ws.trainer.create_task(config)) for config in configs]
        for state in states:
            scheduler.submit(state, state.task.jobs[:1])
        while scheduler.pending_count:
            assert scheduler.collect().error is None
        return [state.results[state.task.jobs[0]].validation for state in states]

    validation_mask = workspace().folds.row_folds == 0
    for name in ("train.csv", "test.csv"):
        rewrite_table(name, lambda table: table.assign(shop=[f"s{row % 60}" for row in range(len(table))]))
    before = predict_first_fold(blendr.open())
    rewrite_table("train.csv", lambda table: table.assign(y=table.y ^ validation_mask))
    for old, new in zip(before, predict_first_fold(blendr.open()), strict=True):
        assert np.array_equal(old, new)


def test_pseudo_labels_add_the_most_confident_test_rows(workspace):
    ws = workspace()
    X, test = ws.X[NUMERIC_COLUMNS], ws.X_test[NUMERIC_COLUMNS]
    train_indices, validation_indices = next(iter(ws.folds))
    probabilities = LogisticRegression().fit(X.iloc[train_indices], ws.y[train_indices]).predict_proba(test)[:, 1]
    confident_indices = np.argsort(-abs(probabilities - 0.5))[:75]
    expected = LogisticRegression().fit(
        pd.concat([X.iloc[train_indices], test.iloc[confident_indices]]),
        [*ws.y[train_indices], *probabilities[confident_indices].round()],
    )
    member = ws.train("mine", LogisticRegression(), features=NUMERIC_COLUMNS, pseudo_labels=0.5)
    assert np.allclose(
        member.oof[validation_indices, 0], expected.predict_proba(X.iloc[validation_indices])[:, 1], atol=1e-3
    )


def test_boosting_starts_from_the_other_member_s_predictions(workspace):
    ws = workspace("regression", "rmsle", folds=2)
    base = ws.train("linear", Linear())
    idle = ws.train("idle", LightGBM(n_estimators=1, learning_rate=1e-9), boost_from=base)
    assert np.allclose(idle.oof, base.oof, atol=1e-4)
    assert np.allclose(idle.test, base.test, atol=1e-4)


def test_results_do_not_depend_on_the_number_of_workers(workspace):
    workspace(rows=3000, folds=2)
    models, hashes = [LightGBM(n_estimators=20), XGBoost(n_estimators=20), RandomForest(n_estimators=10)], []
    for workers in (1, 2):
        ws = blendr.open()
        ws.settings.workers = workers
        hashes.append([ws.train(f"m{workers}{index}", model).info["hash"] for index, model in enumerate(models)])
    assert hashes[0] == hashes[1]


def test_a_worker_that_dies_fails_only_its_member(workspace):
    class ExitingRegressor(MaxLabelRegressor):
        def fit(self, X, y):
            os._exit(1)

    ws = workspace("regression", "rmse", folds=2, workers=1)
    with pytest.raises(blendr.BlendrError, match="'dies' failed in fold 1: its worker process died"):
        ws.train("dies", ExitingRegressor())
    assert ws.train("lives", MaxLabelRegressor()).oof.max() == ws.y.max()
    assert ws.store.list_names() == ["lives"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Ridge, {}, "Pass an instance"),
        ("lgbm", {}, "is not a model"),
        (Ridge(), {"seeds": 0}, "seeds must be.*got 0"),
        (Ridge(), {"features": "encodd"}, "Did you mean 'encoded'"),
        (Ridge(), {"features": ["a", "c"]}, "no column 'c'"),
        (Ridge(), {"sample_weight": [1, 2]}, "must have 300 values"),
        (Ridge(), {"transform": (np.log, np.square)}, "must undo"),
        (Ridge(), {"extra": pd.DataFrame({"a": [1]})}, "lack the column 'y'"),
        (LightGBM(), {"boost_from": "imported"}, "fitted again inside each fold"),
        (LightGBM(num_leafs=3), {}, "Did you mean 'num_leaf'"),
        (LogisticRegression(), {}, "is a classifier"),
        (Ridge(alpha=-1), {}, "'bad' failed in fold .: InvalidParameterError"),
    ],
)
def test_a_mistake_gets_one_clear_error_and_stores_nothing(workspace, model, options, message):
    ws = workspace("regression", "rmse")
    with pytest.raises(blendr.BlendrError, match=message):
        ws.train("bad", model, **options)
    assert ws.store.list_names() == []


def test_a_failure_in_a_worker_points_to_the_users_mistake(workspace):
    class ByColour:
        def fit(self, X, y):
            self.rate = X.assign(y=y).groupby("colour").y.mean()
            return self

        def predict(self, X):
            return X.colour.map(self.rate)[5000]

    ws = workspace("regression", "rmse")
    with pytest.raises(blendr.InputError, match=r"column 'colour'.*takes=\"raw\""):
        ws.train("mine", ByColour())
    with pytest.raises(blendr.BlendrError, match=r"KeyError: 5000 \(test_train.py, line \d+, in predict\)"):
        ws.train("mine", blendr.models.Sklearn(ByColour(), takes="raw"))


def test_a_members_script_says_what_it_cannot_reproduce(workspace, cli):
    ws = workspace("regression", "rmse")
    ws.train("theirs", Ridge())
    ws.train("unnamed", Ridge(), features=lambda X: X[["a"]])
    assert "# Import or define here: Ridge\n" in cli("show", "theirs", "--script")
    assert "cannot be written out" in cli("show", "unnamed", "--script", status=2)
