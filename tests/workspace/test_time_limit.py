"""`export` times its members, and keeps to a time limit. The clock is simulated, so no test depends on real time."""

import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression

import blendr
from blendr.errors import InputError
from blendr.models import Linear
from blendr.models.fitted_estimator import FittedEstimator
from tests.helpers.workspaces import add_members, write_competition

CALL_SECONDS = 1e-3
ROW_SECONDS = {"Ridge": 1e-6, "LinearRegression": 1e-4}  # of one fold's model
FOLD_COUNT = 5


@pytest.fixture
def clock(monkeypatch):
    """A list whose only item is the time, which advances only in the predictions of scikit-learn estimators."""
    now, call_method = [0.0], FittedEstimator.call_method

    def call_and_advance(self, method, data):
        now[0] += CALL_SECONDS + len(data) * ROW_SECONDS[type(self.estimator).__name__]
        return call_method(self, method, data)

    monkeypatch.setattr(FittedEstimator, "call_method", call_and_advance)
    monkeypatch.setattr("blendr.prediction.timing.perf_counter", lambda: now[0])
    return now


@pytest.fixture
def ws(workspace, clock):
    """A blend in which the best member is 100 times slower than the others."""
    ws = workspace("regression", "rmse")
    ws.train("slow", LinearRegression(), transform=(np.log, np.exp))
    ws.train("fast_a", Linear(), features=["a"])
    ws.train("fast_b", Linear(), features=["b"])
    ws.blend()
    return ws


def test_export_shows_each_members_time_and_size(ws, cli):
    timing = cli("export", "--out", "predictor", "--rows", 20_000, "--json")["timing"]
    members = {member["name"]: member for member in timing["members"]}

    assert members["slow"]["seconds"] == pytest.approx(FOLD_COUNT * (CALL_SECONDS + 20_000 * 1e-4))
    assert timing["seconds"] == pytest.approx(sum(member["seconds"] for member in members.values()))
    assert 0 < members["slow"]["bytes"] < 100_000
    assert "10.005" in cli("export", "--out", "predictor", "--rows", 20_000)


def test_time_limit_gives_the_blend_of_the_members_that_fit(ws, cli, clock):
    rows = ws.X_test.sample(100_000, replace=True, random_state=0)
    full_score, stored_names = ws.load("blend_auto").score, [info["name"] for info in ws.list()]

    output = cli("export", "--out", "predictor", "--max-seconds", 2, "--rows", len(rows))
    start_time = clock[0]
    predictions = blendr.load("predictor").predict(rows)

    assert clock[0] - start_time <= 2
    assert [info["name"] for info in ws.list()] == stored_names
    expected = ws.blend("fast_a", "fast_b", name="fast")
    np.testing.assert_allclose(predictions, ws.predict(rows, "fast"), rtol=1e-5)
    assert f"{expected.score:#.6g} within 2 s, against {full_score:#.6g}" in output


def test_blend_that_fits_is_exported_unchanged(ws):
    directory = ws.export("predictor", max_seconds=1000, rows=100_000)

    np.testing.assert_array_equal(blendr.load(directory).predict(ws.X_test), ws.predict(ws.X_test))
    assert json.loads((directory / "manifest.json").read_text())["time_limit"]["score"] == ws.load("blend_auto").score


def test_unattainable_limit_names_the_fastest_member_and_writes_nothing(ws):
    with pytest.raises(InputError, match=r"the fastest member, 'fast_.', takes 0.52 s"):
        ws.export("predictor", max_seconds=0.1, rows=100_000)
    with pytest.raises(InputError, match="'slow' takes 50 s"):
        ws.export("predictor", "slow", max_seconds=1, rows=100_000)
    assert not (ws.root / "predictor").exists()


def test_time_limit_requires_no_further_external_members(ws):
    add_members(ws, names=["bert", "unused"])
    ws.blend(weights={"slow": 0.5, "bert": 0.5, "fast_a": 0, "unused": 0})

    predictor = blendr.load(ws.export("predictor", max_seconds=1, rows=100_000))

    assert predictor.external_members == ["bert"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_seconds": 1}, "Pass rows=N"),
        ({"max_seconds": float("nan"), "rows": 1}, "above 0; got nan"),
        ({"max_seconds": 1, "rows": 0}, "rows must be a whole number"),
    ],
)
def test_invalid_limit_is_refused(workspace, options, message):
    with pytest.raises(InputError, match=message):
        add_members(workspace(), 1).export("predictor", "m0", **options)


def test_competition_without_features_is_timed(working_directory):
    data_directory = working_directory.parent / "data"
    train, test = write_competition(data_directory)
    train[["id", "y"]].to_csv(data_directory / "train.csv", index=False)
    test[["id"]].to_csv(data_directory / "test.csv", index=False)
    ws = blendr.init(data_directory, "auc")
    ws.add("bert", expit(train.a), expit(test.a))

    assert blendr.load(ws.export("predictor", "bert")).external_members == ["bert"]
