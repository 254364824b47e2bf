"""Every model, step and training option: fit, save, load, and predict rows in any batch."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from sklearn.svm import LinearSVC

import blendr
from blendr import features, models
from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.execution.worker_state import WORKER_STATE
from blendr.features.chain import apply_fitted_steps
from blendr.features.timeline import Timeline
from blendr.features.transformer import Transformer
from blendr.training.dataset import Dataset
from blendr.training.fold_fit import FoldJob, WorkerSpec, fit_fold_pipeline

TRAIN_ROW_COUNT, TEST_ROW_COUNT = 240, 40
TASK_NAMES = ["regression", "binary", "multiclass", "multilabel"]
TREES = {"n_estimators": 5}
MODELS = [
    models.LightGBM(**TREES),
    models.XGBoost(**TREES),
    models.CatBoost(depth=2, **TREES),
    models.HistGradientBoosting(max_iter=5),
    models.GradientBoosting(**TREES),
    models.AdaBoost(**TREES),
    models.RandomForest(**TREES),
    models.ExtraTrees(**TREES),
    models.Tree(),
    models.Bagging(models.Linear(), bags=2, columns=0.6),
    models.Linear(),
    models.Lasso(alpha=1),
    models.SVM(),
    models.Neighbours(k=5),
    models.RandomBasis(count=20),
    models.GaussianProcess(steps=2, region=100),
    models.NeuralNet(layers=[8], epochs=2),
    models.SelfSupervisedNet(layers=[8, 8], epochs=2),
    models.RealMLP(layers=[8], k=2, epochs=1),
    models.TabM(k=2, width=8, epochs=1),
    models.Sklearn(make_pipeline(make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["shop"])), Ridge())),
]


def add_product(table):
    return table.assign(product=table.a * table.b)


def add_shop_mean(table):
    return table.assign(shop_mean=table.groupby("shop").a.transform("mean"))


STEPS = [
    features.Columns(drop="b"),
    features.RandomColumns(0.5),
    features.BestColumns(0.5),
    features.Transform("log"),
    features.Transform("rank"),
    features.Counts("shop"),
    features.Aggregates("shop", "a", ["mean", "std", "nunique"]),
    features.Pairs(),
    features.Components(),
    features.TargetEncoding(["shop", "color", "size"], pairs=True, triples=True, statistics=["mean", "count", "std"]),
    features.Neighbourhoods(k=[3]),
    features.NumbersAsCategories(),
    features.Digits("a"),
    features.Roundings(),
    features.FeatureSearch(),
    features.Function(add_product),
    Transformer(SplineTransformer(n_knots=2)),
]


def make_frame(row_count, seed=0):
    """Columns of every type. The last rows have unseen categories and missing values."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.normal(size=row_count)})
    frame["size"] = rng.choice([1.0, 2.0, 5.0, np.nan], row_count)
    frame["color"] = rng.choice(["red", "green"], row_count)
    frame["shop"] = [f"shop number {index}" for index in rng.integers(30, size=row_count)]
    frame["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(row_count) // 4, "D")
    frame.loc[row_count - 1, ["color", "shop"]] = ["blue", "a new shop"]
    frame.loc[row_count - 2, ["b", "color", "date"]] = [np.nan, None, pd.NaT]
    return frame


def make_dataset(task_name):
    frame = make_frame(TRAIN_ROW_COUNT + TEST_ROW_COUNT)
    signal = (frame.a - frame.b + (frame.color == "red")).to_numpy()[:TRAIN_ROW_COUNT, None]
    task, y = {
        "regression": (Task("regression"), np.exp(signal / 4)),
        "binary": (Task("binary", 1, (np.arange(2),)), signal > 0),
        "multiclass": (Task("multiclass", 1, (np.arange(3),)), np.eye(3)[np.digitize(signal[:, 0], [0, 1])]),
        "multilabel": (Task("binary", 2, (np.arange(2),) * 2), signal > [0, 1]),
    }[task_name]
    return Dataset(frame, Target(task, y.astype(float)), Folds(np.arange(TRAIN_ROW_COUNT) % 4), TRAIN_ROW_COUNT)


def make_spec(task_name, model, **options):
    defaults = {"steps": [], "target_transform": None, "refit": False, "pseudo_label_fraction": 0, "base": None}
    features_key = repr([options.get("steps"), options.get("target_transform")])
    return WorkerSpec(
        dataset_key=task_name, features_key=features_key, model=model, prefers_median=False, **defaults | options
    )


@pytest.fixture(scope="module", autouse=True)
def load_datasets():
    for task_name in TASK_NAMES:
        WORKER_STATE.add_input(task_name, make_dataset(task_name))
    yield
    for task_name in TASK_NAMES:
        WORKER_STATE.release_input(task_name)


def assert_pipeline_reproduces_test_predictions(spec):
    result, pipeline = fit_fold_pipeline(pickle.dumps(spec), FoldJob(0, 0), 1, None)
    loaded_pipeline = pickle.loads(pickle.dumps(pipeline))
    test_frame = WORKER_STATE.get_input(spec.dataset_key).frame[TRAIN_ROW_COUNT:]
    for rows in (slice(None, None, -1), [0], [-2], [-1]):
        batch = test_frame.iloc[rows]
        predictions = loaded_pipeline.predict(batch, base_frames=[batch])
        np.testing.assert_allclose(predictions, result.test[rows], rtol=1e-4, atol=1e-5)


def test_suite_covers_every_model_and_step():
    for package, instances in ((models, MODELS), (features, STEPS)):
        exported_classes = {value for value in vars(package).values() if isinstance(value, type)} - {models.Model}
        exported_classes -= {features.ExtraStatistics}  # it needs a workspace; see test_extra_rows.py
        exported_classes.discard(models.TabICL)  # it needs a checkpoint, so tests/models/test_tabicl.py runs this suite
        assert exported_classes <= set(map(type, instances))


@pytest.mark.parametrize("task_name", TASK_NAMES)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_saved_model_predicts_rows_in_any_batch(model, task_name):
    pytest.importorskip(model.library)
    assert_pipeline_reproduces_test_predictions(make_spec(task_name, model))


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_saved_step_transforms_rows_in_any_batch(step):
    assert_pipeline_reproduces_test_predictions(make_spec("regression", models.Linear(), steps=[step]))


@pytest.mark.parametrize(
    ("task_name", "model", "options"),
    [
        ("regression", models.Linear(), {"target_transform": (np.log1p, np.expm1)}),
        ("regression", models.Linear(max_rows=50), {}),
        ("regression", models.LightGBM(categorical_feature=["size"], **TREES), {}),
        ("binary", models.Sklearn(LinearSVC(), takes="scaled"), {}),
        ("binary", models.XGBoost(objective="binary:hinge", **TREES), {}),
        ("multiclass", models.Linear(), {"pseudo_label_fraction": 0.5}),
        ("regression", models.Linear(), {"steps": [features.Pairs(), features.Counts("shop"), features.Components()]}),
    ],
)
def test_saved_pipeline_applies_training_options(task_name, model, options):
    assert_pipeline_reproduces_test_predictions(make_spec(task_name, model, **options))


@pytest.mark.parametrize("task_name", TASK_NAMES)
@pytest.mark.parametrize("model", MODELS[:3], ids=lambda model: type(model).__name__)
def test_saved_pipeline_includes_the_base_of_boost_from(model, task_name):
    pytest.importorskip(model.library)
    target_transform = (np.log1p, np.expm1) if task_name == "regression" else None
    base = make_spec(task_name, models.Linear())
    spec = make_spec(task_name, model, base=base, target_transform=target_transform, pseudo_label_fraction=0.3)
    assert_pipeline_reproduces_test_predictions(spec)


@pytest.mark.parametrize("step", STEPS[4:7], ids=lambda step: type(step).__name__)
def test_saved_step_with_time_column_transforms_rows_in_any_batch(step):
    frame, timeline = make_frame(100), Timeline(np.arange(100.0) // 4, warmup_end=5)
    expected, loaded_step = step(frame, timeline), pickle.loads(pickle.dumps(step.fit(frame, timeline)))
    for row_indices in (np.arange(100)[::-1], [0], [60], [99]):
        output = apply_fitted_steps([loaded_step], frame.take(row_indices), timeline.select_rows(row_indices))
        pd.testing.assert_frame_equal(output, expected.take(row_indices).reset_index(drop=True), check_dtype=False)


@pytest.mark.parametrize(
    "model",
    [
        models.Linear(),
        models.LightGBM(num_leaves=2, **TREES),
        models.XGBoost(max_depth=1, **TREES),
        models.Bagging(models.Tree(max_depth=1), bags=2),
        models.RandomBasis(count=20),
        models.NeuralNet(layers=[8], epochs=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_saved_size_does_not_grow_with_the_training_rows(model):
    pytest.importorskip(model.library)
    steps, sizes = [features.TargetEncoding("shop"), features.Function(add_product), features.Components()], []
    for row_count in (500, 4000):
        frame = make_frame(row_count)
        target = Target(Task("regression"), frame[["a"]].to_numpy())
        WORKER_STATE.add_input("sized", Dataset(frame, target, Folds(np.arange(row_count) % 4), row_count))
        pipeline = fit_fold_pipeline(pickle.dumps(make_spec("sized", model, steps=steps)), FoldJob(0, 0), 1, None)[1]
        sizes.append(len(pickle.dumps(pipeline)))
        WORKER_STATE.release_input("sized")
    assert sizes[1] < 1.2 * sizes[0]


def test_function_of_other_rows_reproduces_its_rows_and_refuses_rows_that_change_them():
    frame = make_frame(100)
    fitted_step = features.Function(add_shop_mean).fit(frame)
    known_rows = apply_fitted_steps([fitted_step], frame.take([7, 3]))
    assert known_rows.shop_mean.tolist() == add_shop_mean(frame).shop_mean[[7, 3]].tolist()
    new_shop_rows = apply_fitted_steps([fitted_step], frame.take([7]).assign(shop="another shop"))
    assert new_shop_rows.shop_mean.tolist() == [frame.a[7]]
    with pytest.raises(blendr.InputError, match="add_shop_mean cannot describe new rows: they change 'shop_mean'"):
        apply_fitted_steps([fitted_step], frame.take([7]).assign(a=100.0))


def test_pipeline_with_user_code_predicts_in_a_new_process(tmp_path):
    steps = [features.TargetEncoding("shop"), features.Function(lambda table: table.assign(ratio=table.a / table.b))]
    spec = make_spec("binary", models.NeuralNet(layers=[8], epochs=1), steps=steps)
    result, pipeline = fit_fold_pipeline(cloudpickle.dumps(spec), FoldJob(0, 0), 1, None)
    test_frame = WORKER_STATE.get_input("binary").frame[TRAIN_ROW_COUNT:]
    (tmp_path / "pipeline.pkl").write_bytes(cloudpickle.dumps((pipeline, test_frame)))
    script = "import numpy, pickle; p, rows = pickle.load(open('pipeline.pkl', 'rb')); numpy.save('y', p.predict(rows))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), result.test, atol=1e-6)
