"""A library's parameter gives the result of calling the library directly, or is refused by name."""

from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import special, stats
from sklearn import ensemble, linear_model, metrics, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from blendr import InputError
from blendr.data.target import Target, Task
from blendr.execution import local
from blendr.models import Bagging, CatBoost, HistGradientBoosting, LightGBM, RandomForest, Sklearn, XGBoost
from blendr.models.estimator import as_model
from blendr.models.estimator_parameters import configure_estimator
from blendr.models.training_data import convert_to_scores
from tests.models.helpers import Fold, predict

catboost = pytest.importorskip("catboost")

TRAIN_COUNT, ROW_COUNT = 300, 500
SCHEDULE = {"n_estimators": 12, "learning_rate": 0.3}
# The libraries' own defaults, in place of blendr's.
LIBRARY_DEFAULTS = {
    LightGBM: {"feature_fraction": 1, "bagging_fraction": 1, "lambda_l2": 0, "seed": 0, "verbosity": -1},
    XGBoost: {"subsample": 1, "colsample_bynode": 1, "reg_lambda": 1, "seed": 0},
    CatBoost: {"depth": 3, "border_count": 32, "random_seed": 0},
}


@pytest.fixture(autouse=True, scope="module")
def limit_threads():
    """Use one thread, as a worker does."""
    with threadpool_limits(1):
        yield


def create_fold(kind, has_text_column=False):
    """Return a fold with columns [color,] a, b, code, and the target of the rows to predict."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)).astype(np.float32), columns=["a", "b"])
    frame["code"] = rng.integers(8, size=ROW_COUNT)
    signal = (frame.a + 0.6 * frame.b + rng.normal(scale=0.6, size=ROW_COUNT)).to_numpy()[:, None]
    if has_text_column:
        frame.insert(0, "color", rng.choice(["red", "green", "blue"], ROW_COUNT))
    task, y = {
        "positive": (Task("regression"), np.exp(2 + 0.4 * signal)),
        "fraction": (Task("regression"), special.expit(signal)),
        "parity": (Task("regression"), frame[["code"]].to_numpy() % 2 + 0.05 * signal),
        "binary": (Task("binary", 1, (np.array(["no", "yes"]),)), (signal > 0.3).astype(float)),
        "multiclass": (Task("multiclass", 1, (np.array([1, 2, 3]),)), np.eye(3)[np.digitize(signal[:, 0], [-1, 0.5])]),
    }[kind]
    return Fold(frame, Target(task, y[:TRAIN_COUNT])), y[TRAIN_COUNT:]


def create_fixed_round_model(adapter, **params):
    return adapter(**LIBRARY_DEFAULTS[adapter] | SCHEDULE | params, early_stopping_rounds=0)


def predict_with_library(adapter, params, fold, margins=None):
    """Train the library on the numeric columns, and return its predictions. `margins` are initial scores."""
    matrix = fold.frame.drop(columns="color", errors="ignore").to_numpy(np.float32)
    train_rows, test_rows = np.split(matrix, [TRAIN_COUNT])
    train_margins, test_margins = (None, None) if margins is None else np.split(margins, [TRAIN_COUNT])
    is_multiclass = fold.target.task.kind == "multiclass"
    y = fold.target.y.argmax(axis=1) if is_multiclass else fold.target.y[:, 0]
    params = LIBRARY_DEFAULTS[adapter] | {"learning_rate": SCHEDULE["learning_rate"]} | params
    round_count = SCHEDULE["n_estimators"]
    if adapter is CatBoost:
        params |= {"iterations": round_count, "thread_count": 1, "allow_writing_files": False, "verbose": False}
        model = catboost.CatBoost(params).fit(train_rows, y, baseline=train_margins)
        loss = params["loss_function"].partition(":")[0]
        if fold.target.task.is_classification or loss == "CrossEntropy":
            return model.predict(test_rows, "Probability")[:, -3 if is_multiclass else -1 :]
        is_logarithmic = loss in ("Poisson", "Tweedie", "LogLinQuantile")
        outputs = model.predict(catboost.Pool(test_rows, baseline=test_margins), "RawFormulaVal")
        return (np.exp(outputs) if is_logarithmic else outputs)[:, None]
    params |= {"nthread": 1, "num_class": 3} if is_multiclass else {"nthread": 1}
    if adapter is XGBoost:
        model = xgboost.train(params, xgboost.DMatrix(train_rows, y, base_margin=train_margins), round_count)
        return model.predict(xgboost.DMatrix(test_rows, base_margin=test_margins)).reshape(len(test_rows), -1)
    init_score = None if margins is None else train_margins.ravel()
    model = lightgbm.train(params, lightgbm.Dataset(train_rows, y, init_score=init_score), round_count)
    predictions = model.predict(test_rows).reshape(len(test_rows), -1)
    return predictions if margins is None else predictions * np.exp(test_margins)  # used with a log link only


def compute_logistic_gradients(margins, dataset):
    probabilities = special.expit(margins)
    return probabilities - dataset.get_label(), probabilities * (1 - probabilities)


def compute_softmax_gradients(margins, dataset):
    probabilities = special.softmax(margins, axis=1)
    return probabilities - np.eye(3)[dataset.get_label().astype(int)], 2 * probabilities * (1 - probabilities)


def compute_sklearn_logistic_gradients(y, margins):
    return special.expit(margins) - y, special.expit(margins) * special.expit(-margins)


class CatBoostLogisticObjective:
    def calc_ders_range(self, approxes, targets, weights):
        probabilities = [1 / (1 + np.exp(-approxes[index])) for index in range(len(targets))]
        return [(targets[index] - p, -p * (1 - p)) for index, p in enumerate(probabilities)]


LOG_LINK_CASES = [
    *((LightGBM, "positive", {"objective": name}) for name in ("poisson", "gamma", "tweedie")),
    *((XGBoost, "positive", {"objective": name}) for name in ("count:poisson", "reg:gamma", "reg:tweedie")),
    *((CatBoost, "positive", {"loss_function": name}) for name in ("Poisson", "Tweedie:variance_power=1.5")),
]
LIBRARY_CASES = [
    *LOG_LINK_CASES,
    *((LightGBM, "positive", {"objective": name}) for name in ("mse", "l1", "huber", "fair", "quantile", "mape")),
    (LightGBM, "positive", {"objective": "l2", "reg_sqrt": True}),
    (LightGBM, "positive", {"objective": "l2", "boosting": "dart", "force_row_wise": True}),
    (LightGBM, "positive", {"objective": "l2", "boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}),
    (LightGBM, "positive", {"objective": "l2", "min_child_samples": 5, "reg_alpha": 2, "max_leaves": 6}),
    (LightGBM, "fraction", {"objective": "cross_entropy"}),
    (LightGBM, "binary", {"objective": "binary", "sigmoid": 2, "scale_pos_weight": 3}),
    *((LightGBM, "multiclass", {"objective": name}) for name in ("softmax", "multiclassova")),
    *((XGBoost, "positive", {"objective": f"reg:{name}error"}) for name in ("squared", "squaredlog", "absolute")),
    (XGBoost, "positive", {"objective": "reg:pseudohubererror", "huber_slope": 20}),
    (XGBoost, "positive", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
    (XGBoost, "positive", {"objective": "survival:cox"}),
    (XGBoost, "positive", {"objective": "reg:squarederror", "tree_method": "exact", "alpha": 1, "gamma": 2}),
    (XGBoost, "fraction", {"objective": "reg:logistic"}),
    (XGBoost, "binary", {"objective": "binary:logistic", "scale_pos_weight": 3}),
    (XGBoost, "multiclass", {"objective": "multi:softprob"}),
    *(
        (CatBoost, "positive", {"loss_function": name})
        for name in ("RMSE", "MAE", "MAPE", "Quantile:alpha=0.8", "Expectile:alpha=0.8", "Huber:delta=2", "Lq:q=3")
    ),
    *((CatBoost, "positive", {"loss_function": name}) for name in ("LogCosh", "LogLinQuantile")),
    (CatBoost, "fraction", {"loss_function": "CrossEntropy"}),
    (CatBoost, "binary", {"loss_function": "Logloss", "scale_pos_weight": 3}),
    (CatBoost, "binary", {"loss_function": "Focal:focal_alpha=0.4;focal_gamma=2"}),
    *((CatBoost, "multiclass", {"loss_function": name}) for name in ("MultiClass", "MultiClassOneVsAll")),
]


def format_test_id(value):
    text = str(value).partition(" object at 0x")[0]  # an address differs between pytest-xdist workers
    return getattr(value, "__name__", None) or " ".join(text.split())[:60]


@pytest.mark.parametrize(("adapter", "kind", "params"), LIBRARY_CASES, ids=format_test_id)
def test_predictions_equal_those_of_the_library(adapter, kind, params):
    fold, _ = create_fold(kind)
    expected = predict_with_library(adapter, params, fold)
    if kind == "multiclass":
        expected = expected / expected.sum(axis=1, keepdims=True)
    actual = predict(create_fixed_round_model(adapter, **params), fold)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("adapter", "kind", "params"), LOG_LINK_CASES, ids=format_test_id)
def test_boost_from_starts_from_the_logarithm_under_a_log_link(adapter, kind, params):
    fold, _ = create_fold(kind)
    margins = 2 + 0.3 * fold.frame[["a"]].to_numpy(float)
    actual = predict(create_fixed_round_model(adapter, **params), replace(fold, init_score=np.exp(margins)))
    np.testing.assert_allclose(actual, predict_with_library(adapter, params, fold, margins), rtol=1e-4)


@pytest.mark.parametrize(
    ("adapter", "kind", "params"),
    [
        (LightGBM, "fraction", {"objective": "xentropy"}),
        (LightGBM, "binary", {"sigmoid": 3}),
        (LightGBM, "multiclass", {"objective": "ova"}),
        (XGBoost, "fraction", {"objective": "reg:logistic"}),
        (XGBoost, "binary", {"objective": "binary:logitraw"}),
        (CatBoost, "multiclass", {"loss_function": "MultiClassOneVsAll"}),
    ],
    ids=format_test_id,
)
def test_boost_from_without_learning_returns_the_base_predictions(adapter, kind, params):
    fold, _ = create_fold(kind)
    base = np.random.default_rng(0).dirichlet([5, 5, 5], ROW_COUNT)[:, : fold.target.y.shape[1]]
    model = adapter(n_estimators=2, learning_rate=1e-6, **params)
    actual = predict(model, replace(fold, init_score=convert_to_scores(base, fold.build_data()[0].loss_name)))
    np.testing.assert_allclose(actual, base[TRAIN_COUNT:], atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        *(
            ("binary", LightGBM(objective=objective, **SCHEDULE))
            for objective in (compute_logistic_gradients, "regression", "poisson", "cross_entropy_lambda")
        ),
        *(
            ("binary", XGBoost(objective=objective, max_depth=2, **SCHEDULE))
            for objective in ("binary:logitraw", "binary:hinge", "rank:pairwise", "reg:squarederror")
        ),
        ("binary", XGBoost(obj=compute_logistic_gradients, max_depth=2, **SCHEDULE)),
        ("binary", CatBoost(loss_function="RMSE", depth=3, **SCHEDULE)),
        ("binary", CatBoost(loss_function=CatBoostLogisticObjective(), depth=3, **SCHEDULE)),
        ("binary", LightGBM(metric="None", **SCHEDULE)),
        ("binary", CatBoost(use_best_model=True, od_type="Iter", od_wait=3, silent=True, depth=3, **SCHEDULE)),
        ("binary", XGBoost(random_state=None, enable_categorical=True, max_depth=2, **SCHEDULE)),
        ("binary", lightgbm.LGBMClassifier(objective=compute_sklearn_logistic_gradients, verbose=-1, **SCHEDULE)),
        ("binary", lightgbm.LGBMRegressor(objective=compute_sklearn_logistic_gradients, verbose=-1, **SCHEDULE)),
        ("binary", xgboost.XGBClassifier(objective="binary:logitraw", max_depth=2, **SCHEDULE)),
        ("binary", xgboost.XGBClassifier(objective=compute_sklearn_logistic_gradients, max_depth=2, **SCHEDULE)),
        ("binary", ensemble.StackingClassifier([("bayes", GaussianNB())], cv=2)),
        ("binary", ensemble.VotingClassifier([("bayes", GaussianNB())], voting="hard")),
        ("multiclass", LightGBM(objective=compute_softmax_gradients, **SCHEDULE)),
        ("multiclass", XGBoost(obj=compute_softmax_gradients, max_depth=2, **SCHEDULE)),
        ("multiclass", XGBoost(objective="multi:softmax", max_depth=2, **SCHEDULE)),
        ("multiclass", xgboost.XGBClassifier(objective="multi:softmax", max_depth=2, **SCHEDULE)),
        ("multiclass", svm.SVR()),
    ],
    ids=format_test_id,
)
def test_classification_returns_probabilities_that_beat_the_prior(kind, model):
    fold, y = create_fold(kind, has_text_column=True)
    prior_loss = metrics.log_loss(y, np.tile(fold.target.y.mean(axis=0), (len(y), 1)))
    assert metrics.log_loss(y, predict(model, fold)) < 0.9 * prior_loss


def test_calibration_keeps_the_order_of_ranking_scores():
    fold, _ = create_fold("binary")
    params = {"objective": "rank:pairwise", "eval_metric": "auc"}
    actual = predict(create_fixed_round_model(XGBoost, **params), fold)
    assert stats.spearmanr(actual, predict_with_library(XGBoost, params, fold)).statistic > 0.9999


@pytest.mark.parametrize(
    ("adapter", "name", "value", "library_value"),
    [
        (LightGBM, "mc", "0,0,-1,0", [0, -1, 0]),
        (LightGBM, "interaction_constraints", "[1],[2,3]", [[0], [1, 2]]),
        (LightGBM, "feature_contri", [0, 1, 0.1, 1], [1, 0.1, 1]),
        (LightGBM, "max_bin_by_feature", [9, 3, 50, 9], [3, 50, 9]),
        (LightGBM, "cegb_penalty_feature_coupled", [0, 1e6, 0, 0], [1e6, 0, 0]),
        (XGBoost, "monotone_constraints", {"b": -1}, (0, -1, 0)),
        (XGBoost, "interaction_constraints", [["a"], ["b", "code"]], "[[0], [1, 2]]"),
        (CatBoost, "monotone_constraints", "b:-1", [0, -1, 0]),
        (CatBoost, "ignored_features", [1], [0]),
        (CatBoost, "feature_weights", {"a": 0.1}, [0.1, 1, 1]),
    ],
    ids=format_test_id,
)
def test_per_column_parameter_follows_the_columns_after_one_is_dropped(adapter, name, value, library_value):
    fold, _ = create_fold("positive", has_text_column=True)
    fold.frame["color"] = "constant"
    objective = {"loss_function": "RMSE"} if adapter is CatBoost else {}
    expected = predict_with_library(adapter, objective | {name: library_value}, fold)
    np.testing.assert_allclose(predict(create_fixed_round_model(adapter, **{name: value}), fold), expected, 1e-4)


@pytest.mark.parametrize(
    "model",
    [
        LightGBM(monotone_constraints=[0, -1, 0, 0], **SCHEDULE),
        XGBoost(monotone_constraints="(0,-1,0,0)", **SCHEDULE),
        CatBoost(monotone_constraints=[0, -1, 0, 0], depth=3, **SCHEDULE),
        HistGradientBoosting(monotonic_cst={"a": -1}, max_iter=10),
        RandomForest(monotonic_cst=[0, -1, 0, 0], n_estimators=5),
        lightgbm.LGBMRegressor(monotone_constraints=[0, -1, 0, 0], verbose=-1, **SCHEDULE),
        xgboost.XGBRegressor(monotone_constraints=(0, -1, 0, 0), enable_categorical=True, **SCHEDULE),
        catboost.CatBoostRegressor(monotone_constraints={"a": -1}, depth=3, verbose=0, **SCHEDULE),
        ensemble.HistGradientBoostingRegressor(monotonic_cst=[0, -1, 0, 0], max_iter=10),
    ],
    ids=format_test_id,
)
def test_monotone_constraint_holds_for_a_column_after_a_text_column(model):
    fold, _ = create_fold("positive", has_text_column=True)
    frame = fold.frame
    frame.loc[TRAIN_COUNT:, ["color", "b", "code"]] = ["red", 0, 1]
    frame.loc[TRAIN_COUNT:, "a"] = np.linspace(-2, 2, ROW_COUNT - TRAIN_COUNT, dtype=np.float32)
    assert np.diff(predict(model, fold)[:, 0]).max() < 1e-5


@pytest.mark.parametrize(
    "model",
    [
        LightGBM(categorical_feature="name:code", num_leaves=2, min_data_per_group=5, cat_smooth=1, feature_fraction=1),
        CatBoost(cat_features=[3], depth=1, random_strength=0, one_hot_max_size=2),
        HistGradientBoosting(categorical_features=[False, False, False, True], max_leaf_nodes=2, max_features=1.0),
        lightgbm.LGBMRegressor(categorical_feature=[3], num_leaves=2, min_data_per_group=5, verbose=-1),
        catboost.CatBoostRegressor(cat_features=["color", "code"], depth=1, random_strength=0, verbose=0),
        ensemble.HistGradientBoostingRegressor(categorical_features=["code"], max_leaf_nodes=2),
    ],
    ids=format_test_id,
)
def test_integer_column_declared_categorical_separates_odd_from_even(model):
    fold, y = create_fold("parity", has_text_column=True)
    model = as_model(model)
    round_parameter = "max_iter" if model.algorithm.startswith("Hist") else "n_estimators"
    predictions = predict(model.with_params(learning_rate=1, **{round_parameter: 2}), fold)
    assert metrics.r2_score(y, predictions) > 0.7


def test_class_weight_is_keyed_by_label():
    fold, _ = create_fold("multiclass")
    train_rows, test_rows = np.split(fold.frame.to_numpy(float), [TRAIN_COUNT])
    classifier = linear_model.LogisticRegression(class_weight={1: 5, 2: 1, 3: 1})
    actual = predict(classifier, fold)
    expected = classifier.fit(train_rows, fold.target.y.argmax(axis=1) + 1).predict_proba(test_rows)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_catboost_class_weights_are_keyed_by_label():
    fold, _ = create_fold("binary")
    actual = predict(create_fixed_round_model(CatBoost, class_weights={"yes": 4, "no": 1}), fold)
    expected = predict_with_library(CatBoost, {"loss_function": "Logloss", "class_weights": [1, 4]}, fold)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LightGBM(objective="lambdarank"), "objective"),
        (LightGBM(application="multiclass"), "application"),
        (LightGBM(num_class=3), "num_class"),
        (LightGBM(reg_lambda=1, lambda_l2=2), "reg_lambda"),
        (LightGBM(weight_column=0), "weight_column"),
        (LightGBM(monotone_constraints=[1, 0, 0, 0]), "monotone_constraints.*'color'"),
        (LightGBM(monotone_constraints=[0, 1]), "monotone_constraints.*4 values"),
        (LightGBM(categorical_feature=["colour"]), "categorical_feature.*'color'"),
        (LightGBM(forcedsplits_filename="splits.json"), "forcedsplits_filename"),
        (XGBoost(max_dept=3, verbosity=0), "max_dept"),
        (XGBoost(objective=compute_logistic_gradients), "obj="),
        (XGBoost(objective="survival:aft"), "objective"),
        (XGBoost(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]), "quantile_alpha"),
        (CatBoost(dept=3), "dept"),
        (CatBoost(loss_function="YetiRank"), "loss_function"),
        (CatBoost(od_pval=0.01), "od_pval"),
        (CatBoost(text_features=["color"]), "text_features"),
        (Bagging(LightGBM(mc=[0, 1, 0, 0]), columns=0.5), "mc"),
        (make_pipeline(StandardScaler(), xgboost.XGBClassifier(monotone_constraints=(0, 1))), "monotone_constraints"),
        (CalibratedClassifierCV(lightgbm.LGBMClassifier(early_stopping_round=5)), "early_stopping_round"),
        (linear_model.LogisticRegression(class_weight={"maybe": 2}), "class_weight"),
    ],
    ids=format_test_id,
)
def test_parameter_that_cannot_take_effect_is_refused_by_name(model, name):
    with pytest.raises(InputError, match=name):
        predict(model, create_fold("binary", has_text_column=True)[0])


@pytest.mark.parametrize(
    ("model", "alias"),
    [
        (LightGBM(lambda_l2=1, **SCHEDULE), "reg_lambda"),
        (XGBoost(reg_alpha=1, **SCHEDULE), "alpha"),
        (CatBoost(l2_leaf_reg=1, depth=3, **SCHEDULE), "reg_lambda"),
        (Sklearn(lightgbm.LGBMRegressor(lambda_l2=1, verbose=-1, **SCHEDULE)), "reg_lambda"),
        (Sklearn(catboost.CatBoostRegressor(l2_leaf_reg=1, depth=3, verbose=0, **SCHEDULE)), "reg_lambda"),
        (Sklearn(linear_model.Ridge()), "max_rows"),
    ],
    ids=format_test_id,
)
def test_changed_parameter_replaces_its_alias(model, alias):
    fold, _ = create_fold("positive")
    assert not np.allclose(predict(model.with_params(**{alias: 50}), fold), predict(model, fold))


@pytest.mark.parametrize(
    "model",
    [
        LightGBM(feature_fraction=1, bagging_seed=3, **SCHEDULE),
        lightgbm.LGBMRegressor(colsample_bytree=0.5, seed=42, verbose=-1, **SCHEDULE),
        xgboost.XGBRegressor(subsample=0.5, seed=42, **SCHEDULE),
        catboost.CatBoostRegressor(depth=3, verbose=0, **SCHEDULE),
        make_pipeline(StandardScaler(), catboost.CatBoostRegressor(random_seed=42, depth=3, verbose=0, **SCHEDULE)),
        ensemble.ExtraTreesRegressor(3, random_state=np.int64(42)),
        ensemble.ExtraTreesRegressor(3, random_state=np.random.RandomState(42)),
    ],
    ids=format_test_id,
)
def test_seed_changes_predictions(model):
    fold, _ = create_fold("positive")
    assert not np.allclose(predict(model, fold), predict(model, fold.with_context(seed=1)))


@pytest.mark.parametrize("is_in_pipeline", [False, True])
@pytest.mark.parametrize(
    ("estimator", "stopping_params"),
    [
        (lightgbm.LGBMClassifier(n_estimators=40, learning_rate=0.8, verbose=-1), {"n_iter_no_change": 3}),
        (xgboost.XGBClassifier(n_estimators=40, learning_rate=0.8), {"early_stopping_rounds": 3}),
        (catboost.CatBoostClassifier(60, 0.9, depth=4, border_count=32, verbose=0), {"od_wait": 3, "od_type": "Iter"}),
    ],
    ids=format_test_id,
)
def test_early_stopping_reduces_overfitting_of_wrapped_booster(estimator, stopping_params, is_in_pipeline):
    fold, y = create_fold("binary")
    stopping_estimator = Sklearn(estimator).with_params(**stopping_params).estimator
    if is_in_pipeline:
        stopping_estimator = make_pipeline(StandardScaler(), stopping_estimator)
    loss_without_stopping = metrics.log_loss(y, predict(estimator, fold))
    assert metrics.log_loss(y, predict(stopping_estimator, fold)) < 0.95 * loss_without_stopping


@pytest.mark.parametrize(
    ("estimator", "parameter", "expected"),
    [
        (lightgbm.LGBMClassifier(), "n_jobs", 3),
        (lightgbm.LGBMClassifier(num_threads=-1), "num_threads", 3),
        (lightgbm.LGBMClassifier(n_jobs=2), "n_jobs", 2),
        (xgboost.XGBClassifier(n_jobs=0), "n_jobs", 3),
        (make_pipeline(catboost.CatBoostClassifier()), "catboostclassifier__thread_count", 3),
        (ensemble.RandomForestClassifier(n_jobs=-1), "n_jobs", 3),
        (linear_model.LogisticRegression(), "n_jobs", None),
    ],
    ids=format_test_id,
)
def test_estimator_uses_the_thread_count_of_its_worker(estimator, parameter, expected):
    assert configure_estimator(estimator, seed=0, thread_count=3).get_params()[parameter] == expected


@pytest.mark.parametrize(("limit", "expected"), [("", 8), ("3", 3), ("3,2", 3), ("64", 8)])
def test_omp_num_threads_limits_the_threads_of_a_fit(limit, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr(local, "get_cpu_count", lambda: 8)
    assert local.get_local_executor(1).get_thread_count(concurrent_job_count=1) == expected


def test_wrapped_catboost_writes_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predict(catboost.CatBoostClassifier(2, verbose=0), create_fold("binary")[0])
    assert not list(tmp_path.iterdir())
