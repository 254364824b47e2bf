"""Every model learns every task, and follows weights, metrics and deadlines."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import linear_model, metrics
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import blendr
from blendr import models
from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.models._nn.network import Network
from blendr.models.context import Deadline
from tests.models.helpers import Fold, predict

TRAIN_COUNT, TEST_COUNT = 300, 150
SMALL_MODELS = [
    models.LightGBM(),
    models.XGBoost(),
    models.CatBoost(depth=3, n_estimators=40, learning_rate=0.3),
    models.HistGradientBoosting(max_iter=25, learning_rate=0.2),
    models.GradientBoosting(n_estimators=25, learning_rate=0.2),
    models.AdaBoost(n_estimators=10),
    models.Tree(min_samples_leaf=8),
    models.RandomForest(n_estimators=15),
    models.ExtraTrees(n_estimators=15),
    models.Bagging(models.Tree(), bags=3),
    models.Linear(),
    models.Lasso(alpha=1),
    models.SVM(),
    models.Neighbours(k=10),
    models.RandomBasis(count=100),
    models.GaussianProcess(steps=15),
    models.GaussianProcess(smooth=True, rotate=True, steps=15, region=200),
    models.NeuralNet(layers=[32], epochs=20),
    models.SelfSupervisedNet(layers=[32, 16], epochs=20),
    models.SelfSupervisedNet(layers=[32, 16], epochs=20, objective="autoregressive"),
    models.RealMLP(layers=[32], epochs=20, frequency_scale=0.5),
    models.TabM(k=2, width=32, epochs=6, learning_rate=0.01),
]
ITERATIVE_ALGORITHMS = (
    "LightGBM",
    "XGBoost",
    "CatBoost",
    "Bagging",
    "GaussianProcess",
    "NeuralNet",
    "SelfSupervisedNet",
    "RealMLP",
    "TabM",
)
every_model = pytest.mark.parametrize("model", SMALL_MODELS, ids=lambda model: model.algorithm)


def create_fold(kind, columns=None, sample_weight=None, folds=None):
    """Return a fold whose target depends on `a`, `b` and `color`, and the target of its test rows."""
    rng = np.random.default_rng(0)
    row_count = TRAIN_COUNT + TEST_COUNT
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b [<x>]": rng.normal(size=row_count)})
    frame["color"] = rng.choice(["red", "green", "blue"], row_count)
    signal = (2 * frame.a - frame["b [<x>]"] + (frame.color == "red") + 0.3 * rng.normal(size=row_count)).to_numpy()
    frame["incomplete"] = rng.choice([1.0, 2.0, np.nan, np.inf], row_count)
    frame.loc[row_count - 1, "color"] = "unseen"
    tercile = np.digitize(signal, [-0.7, 1.3])
    task, y = {
        "values": (Task("regression"), 1e4 * signal[:, None] + 1e6),
        "binary": (Task("binary", 1, (np.arange(2),)), signal[:, None] > 0),
        "absent class": (Task("multiclass", 1, (np.arange(4),)), np.eye(4)[np.array([0, 2, 3])[tercile]]),
        "two targets": (Task("binary", 2, (np.arange(2),) * 2), np.column_stack([signal > 0, frame.a < 0])),
    }[kind]
    y = y.astype(float)
    if columns is not None:
        frame = frame[columns].astype(np.float32)
    return Fold(frame, Target(task, y[:TRAIN_COUNT], sample_weight), folds), y[TRAIN_COUNT:]


@every_model
@pytest.mark.parametrize("kind", ["values", "binary", "absent class", "two targets"])
def test_every_model_learns_every_task(model, kind):
    pytest.importorskip(model.library)
    fold, y_test = create_fold(kind)
    predictions = predict(model, fold)
    assert predictions.shape == y_test.shape
    assert ((predictions - y_test) ** 2).sum() < 0.65 * ((y_test - y_test.mean(axis=0)) ** 2).sum()
    if kind == "absent class":
        assert np.allclose(predictions.sum(axis=1), 1)
        assert predictions.min() > 0
        assert predictions[:, 1].mean() < 0.2


@every_model
def test_every_model_follows_the_row_weights(model):
    pytest.importorskip(model.library)
    flipped_mask = np.arange(TRAIN_COUNT) % 2 == 0
    fold, y_test = create_fold("binary", sample_weight=np.where(flipped_mask, 1e-3, 1))
    fold.target.y[flipped_mask] = 1 - fold.target.y[flipped_mask]
    assert metrics.roc_auc_score(y_test, predict(model, fold)) > 0.85


@every_model
def test_repr_evaluates_to_an_equal_model(model):
    evaluated_model = eval(repr(model), {"blendr": blendr})
    assert type(evaluated_model) is type(model)
    assert repr(evaluated_model.params) == repr(model.params)


@pytest.mark.parametrize(
    "model", [models.LightGBM(), models.XGBoost(), models.NeuralNet(layers=[16], epochs=30)], ids=repr
)
def test_absolute_loss_predicts_the_median(model):
    fold, _ = create_fold("values")
    fold.target.y[:, 0] = np.where(np.arange(TRAIN_COUNT) % 5, 1, 101) + np.linspace(0, 0.1, TRAIN_COUNT)
    assert np.median(predict(model, fold)) > 12
    assert np.median(predict(model, replace(fold, prefers_median=True))) < 4


def test_parameter_alias_has_the_same_effect():
    fold, _ = create_fold("binary")
    main, alias = (predict(models.LightGBM(**{name: 0.3}), fold) for name in ("feature_fraction", "colsample_bytree"))
    assert np.array_equal(main, alias)
    assert not np.array_equal(main, predict(models.LightGBM(), fold))


@pytest.mark.parametrize("model", [models.LightGBM, models.XGBoost, models.RandomForest])
def test_misspelled_parameter_is_refused(model):
    with pytest.raises(blendr.InputError, match="max_dept"):
        predict(model(max_dept=3), create_fold("binary")[0])


def test_lightgbm_with_fixed_rounds_equals_the_library():
    import lightgbm

    fold, _ = create_fold("values", columns=["a"])
    params = {"n_estimators": 20, "learning_rate": 0.2, "subsample": 1, "reg_lambda": 0}
    frame = fold.frame
    expected = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1, **params).fit(frame[:TRAIN_COUNT], fold.target.y[:, 0])
    predictions = predict(models.LightGBM(early_stopping_rounds=0, **params), fold)
    assert np.allclose(predictions[:, 0], expected.predict(frame[TRAIN_COUNT:]))


@pytest.mark.parametrize("model", [models.LightGBM, models.XGBoost, models.CatBoost])
@pytest.mark.parametrize("kind", ["values", "absent class"])
def test_booster_without_learning_returns_its_init_score(model, kind):
    pytest.importorskip(model.library)
    fold, _ = create_fold(kind)
    if kind == "values":
        fold.target.y[:] /= 1e6
    init_score = np.random.default_rng(0).normal(size=(TRAIN_COUNT + TEST_COUNT, fold.target.y.shape[1]))
    expected = init_score[TRAIN_COUNT:] if kind == "values" else special.softmax(init_score[TRAIN_COUNT:], axis=1)
    actual = predict(model(n_estimators=2, learning_rate=1e-6), replace(fold, init_score=init_score))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [model for model in SMALL_MODELS if model.algorithm in ITERATIVE_ALGORITHMS],
    ids=lambda model: model.algorithm,
)
def test_model_past_its_deadline_still_predicts(model):
    pytest.importorskip(model.library)
    fold, y_test = create_fold("binary")
    expired_fold = fold.with_context(deadline=Deadline(time.monotonic() - 1))
    predictions = predict(model, expired_fold)
    assert expired_fold.context.deadline.was_reached
    assert predictions.shape == y_test.shape
    assert not np.array_equal(predictions, predict(model, fold))
    assert not fold.context.deadline.was_reached


def test_validation_split_keeps_groups_whole():
    group_ids = np.random.default_rng(0).integers(40, size=TRAIN_COUNT)
    data, _ = create_fold("binary", folds=Folds(np.zeros(TRAIN_COUNT, int), group_ids=group_ids))[0].build_data()
    train_data, validation_data = data.split_validation(5, seed=0)
    assert not set(group_ids[train_data.features.row_indices]) & set(group_ids[validation_data.features.row_indices])


@pytest.mark.parametrize("gap", [0, 3])
def test_validation_split_holds_out_the_latest_times_after_the_gap(gap):
    time_ranks = np.random.default_rng(0).integers(40, size=TRAIN_COUNT)
    folds = Folds(np.zeros(TRAIN_COUNT, int), is_time_ordered=True, time_ranks=time_ranks, gap=gap)
    train_data, validation_data = create_fold("binary", folds=folds)[0].build_data()[0].split_validation(5, seed=0)
    assert (
        time_ranks[train_data.features.row_indices].max() + gap < time_ranks[validation_data.features.row_indices].min()
    )


def test_model_with_fit_predict_is_refused_with_the_upgrade_step():
    class OldModel(models.Model):
        def fit_predict(self, fold):
            return 0

    with pytest.raises(blendr.InputError, match=r"OldModel must implement fit\(data, context\)"):
        OldModel().check()


def test_max_rows_bounds_what_a_model_learns_from():
    class RowCounter:
        def fit(self, X, y):
            self.row_count = len(X)

        def predict(self, X):
            return np.full(len(X), self.row_count)

    assert (predict(models.Sklearn(RowCounter(), max_rows=70), create_fold("values")[0]) == 70).all()


def test_pipeline_that_encodes_columns_gets_the_raw_table():
    fold, _ = create_fold("binary")
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["color"]), ("passthrough", ["a"]))
    pipeline = make_pipeline(encoder, linear_model.LogisticRegression())
    predictions, frame = predict(pipeline, fold), fold.frame
    expected = pipeline.fit(frame[:TRAIN_COUNT], fold.target.y[:, 0]).predict_proba(frame[TRAIN_COUNT:])
    assert np.allclose(predictions, expected[:, 1:], atol=1e-4)


def test_classifier_without_probabilities_is_calibrated():
    fold, y_test = create_fold("binary")
    assert metrics.log_loss(y_test, predict(LinearSVC(), fold)) < 0.25


def test_classifier_of_ratings_gives_the_expected_rating():
    fold, _ = create_fold("values", columns=["a"])
    frame = fold.frame
    fold.target.y[:, 0] = np.array([1, 2, 5])[np.digitize(frame.a[:TRAIN_COUNT], [-0.5, 0.5])]
    classifier = linear_model.LogisticRegression().fit(frame[:TRAIN_COUNT], fold.target.y[:, 0])
    expected = classifier.predict_proba(frame[TRAIN_COUNT:]) @ [1, 2, 5]
    assert np.allclose(predict(linear_model.LogisticRegression(), fold)[:, 0], expected, atol=1e-3)


def test_network_gradients_match_finite_differences():
    rng, row_indices = np.random.default_rng(0), np.arange(40)
    features = create_fold("values")[0].build_data()[0].features
    network = Network(features.preprocessor, [8, 8, 2], roughness=1, dropout=0, weight_decay=0, rng=rng)
    inputs = network.layout.encode(features)
    score_gradient = rng.normal(size=(40, 2)).astype(np.float32)
    network.forward(inputs, row_indices)
    network.backward(inputs, row_indices, score_gradient)
    for parameters, gradient in zip(network.optimizer.parameters, network.optimizer.gradients, strict=True):
        perturbation, losses = 0.01 * np.sign(gradient), []
        for step in (1, -2):
            parameters += step * perturbation
            losses.append((network.forward(inputs, row_indices) * score_gradient).sum())
        parameters += perturbation
        assert (losses[0] - losses[1]) / 2 == pytest.approx((gradient * perturbation).sum(), rel=0.03)
