"""With a time column, features are computed from earlier rows only."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import percentileofscore

import blendr
from blendr.features import Aggregates, Counts, Function, Pairs, Transform
from blendr.features.statistics import CUMULATIVE_STATISTICS, EXPANDING_STATISTICS
from blendr.features.timeline import Timeline
from blendr.models import Linear


@pytest.fixture
def frame():
    """Rows in no order, with tied times, tied values and missing values."""
    rng = np.random.default_rng(0)
    amounts = np.where(rng.random(90) < 0.1, np.nan, rng.integers(30, size=90))
    return pd.DataFrame({"day": rng.integers(12, size=90), "shop": rng.choice(list("abcd"), 90), "amount": amounts})


@pytest.fixture
def timeline(frame):
    return Timeline(frame.day.to_numpy(float), warmup_end=2)


def select_past_amounts(frame, row):
    return frame.amount[(frame.day < row.day) & (frame.shop == row.shop)]


def test_counts_match_brute_force(frame, timeline):
    expected = [len(select_past_amounts(frame, row)) for row in frame.itertuples()]
    assert Counts("shop")(frame, timeline)["count of shop"].tolist() == expected


@pytest.mark.parametrize("statistic", [*EXPANDING_STATISTICS, *CUMULATIVE_STATISTICS])
def test_aggregates_match_brute_force(frame, timeline, statistic):
    sorted_frame = frame.sort_values("day", kind="stable")
    histories = [select_past_amounts(sorted_frame, row) for row in frame[:25].itertuples()]
    reduce = {"first": lambda x: x.bfill().iloc[0], "last": lambda x: x.ffill().iloc[-1]}.get(statistic)
    expected = [(reduce(past) if reduce else past.agg(statistic)) if len(past) else np.nan for past in histories]
    actual = Aggregates("shop", "amount", [statistic])(frame, timeline).iloc[:25, -1]
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_ranks_match_brute_force(frame, timeline):
    expected = [
        percentileofscore(frame.amount[frame.day < row.day].dropna(), row.amount, kind="mean") / 100
        for row in frame.itertuples()
    ]
    np.testing.assert_allclose(Transform("rank", "amount")(frame, timeline).amount, expected)


@pytest.mark.parametrize(
    "compute_feature",
    [
        lambda table: table.groupby("shop").amount.transform("mean"),
        lambda table: table.sort_values("day", kind="stable").groupby("shop").amount.shift(-1),
        lambda table: table.amount.rank(pct=True),
        lambda table: table.groupby("shop").amount.shift(),  # the rows are not in time order
    ],
)
def test_function_that_reads_later_rows_is_refused(frame, timeline, compute_feature):
    def add_feature(table):
        return table.assign(leak=compute_feature(table))

    with pytest.raises(blendr.InputError, match="add_feature looks into the future: 'leak'"):
        Function(add_feature)(frame, timeline)
    assert "leak" in Function(add_feature, look_ahead=True)(frame, timeline)


@pytest.mark.parametrize(
    "function",
    [
        lambda table: table.assign(lag=table.sort_values("day", kind="stable").groupby("shop").amount.shift()),
        lambda table: table.assign(daily=table.groupby("day").amount.transform("mean")),
        lambda table: pd.get_dummies(table, columns=["day"]),
        lambda table: table.assign(stored=np.arange(90)),
        lambda table: table.assign(stored=np.arange(90)[table.index]),
        lambda table: table.assign(noise=np.random.default_rng().random(len(table))),
    ],
)
def test_function_that_reads_no_later_rows_is_accepted(frame, timeline, function):
    assert len(Function(function)(frame, timeline)) == len(frame)


def create_workspace(directory, table, test_columns):
    directory.mkdir()
    table[:330].to_csv(directory / "train.csv", index=False)
    table[330:][test_columns].to_csv(directory / "test.csv", index=False)
    return blendr.init(directory, "rmse", root=directory, target="y", time="date", folds=3, workers=1)


@pytest.mark.parametrize("test_columns", [["date", "customer", "a", "b"], ["customer", "a", "b"]])
def test_first_fold_does_not_depend_on_later_rows(tmp_path, test_columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(360, 3)), columns=["a", "b", "y"])
    table["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(360) // 10, "D")
    table["customer"] = [f"c{index}" for index in rng.integers(20, size=360)]
    changed_table = table.copy()
    changed_table.loc[200:, ["customer", "a"]] = ["c0", 9.0]
    # The steps after Pairs run inside each fold.
    steps = [Counts(), Aggregates(), Pairs(["a", "b"], "-"), Transform("rank", "a"), Aggregates("customer", "a - b")]
    predictions = []
    for name, version in {"original": table, "changed": changed_table}.items():
        workspace = create_workspace(tmp_path / name, version, test_columns)
        predictions.append(workspace.train("model", Linear(), features=steps).oof[workspace.folds.row_folds == 0])
    np.testing.assert_allclose(*predictions, atol=1e-6)
    with pytest.raises(blendr.InputError, match="looks into the future"):
        workspace.train("future", Linear(), features=lambda rows: rows.assign(next_a=rows.a.shift(-1)))


def test_function_is_checked_when_most_rows_have_no_time(frame):
    timeline = Timeline(np.append(np.arange(20.0), np.full(70, np.inf)), warmup_end=3)
    with pytest.raises(blendr.InputError, match="looks into the future"):
        Function(lambda table: table.assign(next_amount=table.amount.shift(-1)))(frame, timeline)
