import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import blendr
from blendr import features
from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.features.chain import apply_fitted_steps, fit_steps
from blendr.features.residuals import SMOOTHING, Grouping, Residuals

ROW_COUNT, TRAIN_ROW_COUNT = 5000, 4000
BINARY_TASK = Task("binary", 1, (np.arange(2),))


def make_frame(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers([12, 12, 3, 300], size=(ROW_COUNT, 4)), columns=list("abcd"))
    return frame.assign(x=rng.normal(size=ROW_COUNT), price=rng.integers(100_000, size=ROW_COUNT) / 100)


def fit_step(step, frame, y, task=None, **fold_options):
    y = np.asarray(y, dtype=float).reshape(len(y), -1)[:TRAIN_ROW_COUNT]
    folds = Folds(np.zeros(len(y), dtype=int), **fold_options)
    return fit_steps([step], frame, Target(task or Task("regression"), y), folds)


def draw_effects(frame, names, seed=1):
    group_indices = frame.groupby(names).ngroup().to_numpy()
    return np.random.default_rng(seed).normal(size=group_indices.max() + 1)[group_indices]


def list_encoded_keys(output):
    return [set(name.removeprefix("target by ")[:-2].split(" and ")) for name in output if name.startswith("target by")]


@pytest.mark.parametrize("names", [["d"], ["a", "b"], ["a", "b", "c"]], ids="".join)
def test_search_finds_a_planted_key(names):
    frame = make_frame()
    y = draw_effects(frame, names) + frame.x + np.random.default_rng(2).normal(size=ROW_COUNT) / 2
    fitted_steps, output = fit_step(features.FeatureSearch(), frame, y)
    assert set(names) in list_encoded_keys(output)
    reversed_rows = apply_fitted_steps(pickle.loads(pickle.dumps(fitted_steps)), frame[: TRAIN_ROW_COUNT - 1 : -1])
    np.testing.assert_array_equal(reversed_rows[::-1], output[TRAIN_ROW_COUNT:])


@pytest.mark.parametrize("class_count", [2, 4])
def test_search_finds_a_planted_digit_for_classes(class_count):
    frame = make_frame()
    codes = np.rint(frame.price * 100).astype(int) % 10 * class_count // 10
    y = np.eye(class_count)[codes][:, 1:] if class_count == 2 else np.eye(class_count)[codes]
    task = BINARY_TASK if class_count == 2 else Task("multiclass", 1, (np.arange(class_count),))
    assert "price digit at 0.01" in fit_step(features.FeatureSearch(), frame, y, task)[1]


def test_search_obeys_its_limits():
    frame = make_frame()
    y = draw_effects(frame, ["d"]) + draw_effects(frame, ["a", "b"])
    assert len(list_encoded_keys(fit_step(features.FeatureSearch(max_features=3), frame, y)[1])) == 1
    assert list(fit_step(features.FeatureSearch(min_gain=0.9), frame, y)[1]) == list(frame)
    with pytest.raises(blendr.InputError, match="max_features >= 1"):
        fit_step(features.FeatureSearch(max_features=0), frame, y)


def test_search_gives_no_credit_to_a_key_that_only_identifies_the_group():
    frame = make_frame()
    y = draw_effects(frame, ["d"])
    group_ids = frame.d.to_numpy()[:TRAIN_ROW_COUNT]
    keys = list_encoded_keys(fit_step(features.FeatureSearch(), frame, y, group_ids=group_ids)[1])
    assert {"d"} not in keys


@pytest.mark.parametrize(
    "step",
    [
        features.FeatureSearch(min_gain=0),
        features.TargetEncoding(["a", "b", "d"], True, 0, True, ["mean", "count", "std", "min", "max", "median"]),
        features.NumbersAsCategories(),
        features.Digits(),
        features.Roundings(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_step_scores_chance_on_a_random_target(step):
    y = np.random.default_rng(3).integers(2, size=ROW_COUNT)
    output = fit_step(step, make_frame(), y, BINARY_TASK)[1].astype(float)
    model = HistGradientBoostingClassifier(max_iter=10).fit(output[:TRAIN_ROW_COUNT], y[:TRAIN_ROW_COUNT])
    score = roc_auc_score(y[TRAIN_ROW_COUNT:], model.predict_proba(output[TRAIN_ROW_COUNT:])[:, 1])
    assert score == pytest.approx(0.5, abs=0.055)  # three standard errors


def test_gain_matches_a_loop_over_the_partitions():
    rng = np.random.default_rng(0)
    codes, bounds = rng.integers(7, size=300), np.array([0, 100, 100, 180, 300])
    gradients, hessians = (rng.normal(size=300) + codes % 2).astype(np.float32), rng.random(300, dtype=np.float32)
    predictions = np.zeros(300)
    for row in range(300):
        earlier_mask = (np.arange(300) < bounds[bounds <= row].max()) & (codes == codes[row])
        predictions[row] = gradients[earlier_mask].sum() / (hessians[earlier_mask].sum() + SMOOTHING)
    gain = Residuals(np.arange(300), bounds, gradients[None], hessians[None], {}).measure_gain(Grouping(codes, 7))
    covariance = predictions @ gradients
    expected_fraction = covariance**2 / (predictions**2 @ hessians) / (gradients @ gradients)
    assert gain.fraction == pytest.approx(expected_fraction, rel=1e-4)
    assert gain.z_score == pytest.approx(covariance / np.linalg.norm(predictions * gradients), rel=1e-4)


@pytest.mark.parametrize("statistic", ["count", "std", "min", "max", "median", "skew"])
def test_target_statistic_of_a_triple_matches_pandas(statistic):
    frame, y = make_frame(), pd.Series(np.random.default_rng(0).normal(size=TRAIN_ROW_COUNT))
    output = fit_step(features.TargetEncoding([("a", "b", "c")], statistics=[statistic]), frame, y)[1]
    group_indices = frame.groupby(["a", "b", "c"]).ngroup()
    statistics = ((y - y.mean()) / y.std(ddof=0)).groupby(group_indices[:TRAIN_ROW_COUNT]).agg(statistic)
    expected = group_indices[TRAIN_ROW_COUNT:].map(statistics)
    np.testing.assert_allclose(output[f"target {statistic} by a and b and c 0"][TRAIN_ROW_COUNT:], expected, atol=1e-5)


def test_target_statistic_of_a_training_row_excludes_its_label():
    frame, y = make_frame(), np.zeros(TRAIN_ROW_COUNT)
    y[7] = 1
    maxima = fit_step(features.TargetEncoding("a", statistics=["max"]), frame, y)[1].iloc[:, -1]
    assert maxima[7] < 0
    assert maxima[frame.a == frame.a[7]].max() > 0


def test_counts_and_aggregates_of_combined_columns_match_pandas():
    frame = make_frame()
    groups = frame.groupby(["a", "d"]).x
    np.testing.assert_array_equal(features.Counts([("a", "d")])(frame)["count of a and d"], groups.transform("size"))
    output = features.Aggregates([("a", "d")], "x", ["mean"])(frame)
    np.testing.assert_allclose(output["mean of x by a and d"], groups.transform("mean"))


def test_unknown_target_statistic_is_refused():
    with pytest.raises(blendr.InputError, match=r"no statistic 'medain'\. Did you mean 'median'"):
        fit_step(features.TargetEncoding(statistics=["medain"]), make_frame(), np.arange(TRAIN_ROW_COUNT))


def test_search_aggregates_by_no_key_that_later_rows_lack():
    day = np.arange(ROW_COUNT) // 50
    frame = pd.DataFrame({"day": day, "x": np.sin(day * 2.0) + 3 * np.random.default_rng(0).normal(size=ROW_COUNT)})
    y, time_ranks = np.sin(day * 2.0), day[:TRAIN_ROW_COUNT]
    assert (
        "mean of x by day"
        not in fit_step(features.FeatureSearch(), frame, y, is_time_ordered=True, time_ranks=time_ranks)[1]
    )


def test_count_of_a_training_row_excludes_its_group():
    frame = make_frame()
    step, group_ids = features.TargetEncoding("d", statistics=["count"]), frame.d.to_numpy()[:TRAIN_ROW_COUNT]
    counts = fit_step(step, frame, frame.x, group_ids=group_ids)[1]["target count by d 0"]
    assert counts[:TRAIN_ROW_COUNT].max() == 0
