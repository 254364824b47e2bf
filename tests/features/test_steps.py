import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import blendr
from blendr import features
from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.features import Function
from blendr.features.chain import fit_steps
from blendr.features.fold_data import LabeledFoldData
from blendr.features.transformer import Transformer

SHOPS = pd.DataFrame({"shop": ["a", "a", "b", None, "a"], "x": [1.0, 3.0, -8.0, 4.0, 8.0], "z": [1, 2, 4, 8, 0]})


def make_fold_data(frame, y, is_time_ordered=False, group_ids=None):
    y = np.asarray(y, dtype=float)[:, None]
    return LabeledFoldData(
        frame, Target(Task("regression"), y), Folds(np.zeros(len(y), int), is_time_ordered, group_ids)
    )


def apply_step(step, data):
    return fit_steps([step], data.frame, data.labels.target, data.labels.folds)[1]


def test_counts_and_aggregates_match_the_group_statistics():
    assert features.Counts("shop")(SHOPS)["count of shop"].tolist() == [3, 3, 1, 1, 3]
    output = features.Aggregates("shop", "x", ["mean", "max"])(SHOPS)
    assert output["mean of x by shop"].tolist() == [4, 4, -8, 4, 4]
    assert output["max of x by shop"].tolist() == [8, 8, -8, 4, 8]


def test_transforms_and_pairs_match_numpy():
    assert np.allclose(features.Transform("log", "x")(SHOPS).x, np.log([2, 4, 1 / 9, 5, 9]))
    assert features.Transform("rank")(SHOPS).z.tolist() == [0.4, 0.6, 0.8, 1, 0.2]
    output = apply_step(features.Pairs(["x", "z"], "*/"), make_fold_data(SHOPS, [0, 1, 0]))
    assert output["x * z"].tolist() == [1, 6, -32, 32, 0]
    assert output["x / z"].tolist() == [1, 1.5, -2, 0.5, np.inf]


def test_column_subsets_follow_the_seed_or_the_importances():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 10))).add_prefix("c")
    selections = [list(features.RandomColumns(0.3, seed)(frame)) for seed in (0, 0, 1)]
    assert len(selections[0]) == 3
    assert selections[0] == selections[1] != selections[2]
    output = apply_step(features.BestColumns(0.2), make_fold_data(frame, (frame.c3 + frame.c7)[:300]))
    assert list(output) == ["c3", "c7"]


def test_unknown_column_error_suggests_the_closest_name():
    with pytest.raises(blendr.InputError, match=r"no column 'shops'\. Did you mean 'shop'"):
        features.Counts("shops")(SHOPS)


def test_target_encoding_of_new_rows_is_the_smoothed_group_mean():
    rng = np.random.default_rng(0)
    frame, y = pd.DataFrame({"shop": rng.integers(20, size=300)}), pd.Series(rng.normal(size=200))
    groups = ((y - y.mean()) / y.std(ddof=0)).groupby(frame.shop[:200])
    output = apply_step(features.TargetEncoding("shop", smoothing=5), make_fold_data(frame, y))
    assert np.allclose(output.iloc[200:, -1], frame.shop[200:].map(groups.sum() / (groups.size() + 5)), atol=1e-6)


@pytest.mark.parametrize("step", [features.TargetEncoding("shop", smoothing=0), features.Neighbourhoods("shop", [60])])
@pytest.mark.parametrize("dependent_rows", ["row", "group", "future"])
def test_training_row_feature_ignores_the_labels_of_its_row_group_and_future(step, dependent_rows):
    rng = np.random.default_rng(0)
    frame, y, group_ids = pd.DataFrame({"shop": rng.integers(5, size=220)}), rng.normal(size=200), np.arange(200) // 10
    rows = {"row": [155], "group": np.arange(150, 160), "future": np.arange(150, 200)}[dependent_rows]
    changed_y = y.copy()
    changed_y[rows] += 9

    def compute_feature(labels):
        table = make_fold_data(
            frame, labels, dependent_rows == "future", None if dependent_rows == "row" else group_ids
        )
        return apply_step(step, table).iloc[:, -1].to_numpy() * labels.std() + labels.mean()

    before, after = compute_feature(y), compute_feature(changed_y)
    assert after[155] == pytest.approx(before[155], abs=1e-4)
    assert not np.allclose(after[200:], before[200:], atol=1e-4)


def test_neighbourhoods_select_the_coordinate_pair():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((1500, 4)), columns=["age", "east", "size", "north"])
    y = np.sin(9 * frame.east) * np.sin(9 * frame.north) + frame.east + frame.north + frame.age
    output = apply_step(features.Neighbourhoods(k=[8], best=1), make_fold_data(frame, y[:1200]))
    assert {"east", "north"} < set(output.columns[-1].split())
    assert np.corrcoef(output.iloc[1200:, -1], y[1200:])[0, 1] > 0.8


def test_transformer_is_fitted_on_the_training_rows_only():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
    output = apply_step(Transformer(PCA(2)), make_fold_data(frame, frame.a[:40]))
    assert np.allclose(output, PCA(2).fit(frame[:40]).transform(frame))


def test_function_may_sort_rows_but_not_drop_them():
    assert Function(lambda table: table.sort_values("x"))(SHOPS).equals(SHOPS)
    with pytest.raises(blendr.InputError, match="made 4 rows from 5"):
        Function(lambda table: table.dropna())(SHOPS)
    with pytest.raises(blendr.InputError, match="returned NoneType"):
        Function(lambda table: None)(SHOPS)


@pytest.mark.parametrize("kind", ["date", "zoned date", "text", "category", "nullable boolean"])
def test_every_column_type_keeps_its_signal_when_encoded(kind):
    rng = np.random.default_rng(0)
    y, numbers = rng.integers(2, size=400), rng.integers(50, size=400)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * numbers + 5 * y, "D")  # weekends, or Mondays
    column = {
        "date": dates,
        "zoned date": dates.tz_localize("UTC"),
        "text": [f"{['awful', 'superb'][label]} number {row}" for row, label in enumerate(y)],
        "category": [f"shop{2 * (number % 20) + label}" for number, label in zip(numbers, y, strict=True)],
        "nullable boolean": [bool(label) if number else None for number, label in zip(numbers, y, strict=True)],
    }[kind]
    scaled = make_fold_data(pd.DataFrame({"it": column, "empty": np.nan}), y[:300]).scaled
    assert LogisticRegression().fit(scaled[:300], y[:300]).score(scaled[300:], y[300:]) > 0.95


@pytest.mark.parametrize(
    "form", ["ordinal_encoded", "one_hot_encoded", "imputed", "scaled", "ranks", "importance_scaled"]
)
def test_preprocessing_does_not_depend_on_the_rows_to_predict(form):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.choice([1, 2, 7, np.nan], 200), "few": rng.choice(["m", "n", "o"], 200)})
    frame["many"] = [f"shop number {n}" for n in rng.integers(40, size=200)]
    changed_frame, y = frame.copy(), rng.normal(size=150)
    changed_frame.loc[151:] = [1e9, "a", "another shop"]
    assert np.array_equal(
        *(getattr(make_fold_data(rows, y), form)[:151] for rows in (frame, changed_frame)), equal_nan=True
    )


def test_unseen_value_of_a_binary_category_is_encoded_midway():
    frame = pd.DataFrame({"answer": ["no", "yes", "no", "yes", "unknown"]})
    assert make_fold_data(frame, [0, 1, 0, 1]).imputed[:, -1].tolist() == [0, 1, 0, 1, 0.5]


def test_aggregates_refuse_a_statistic_with_a_value_per_row():
    with pytest.raises(blendr.InputError, match="one value per group"):
        features.Aggregates("shop", "x", ["cumsum"])(SHOPS)
