"""The advice on which two submissions to select."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import blendr
from benchmarks.submissions.final_pair import Regime, simulate_contest
from blendr.data.folds import Folds
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target
from blendr.submissions.final_pair import Evidence, compute_expected_maxima, select_pair
from blendr.submissions.similarity import compute_distances, convert_to_covariance, estimate_noise_scale
from tests.helpers.workspaces import add_members

INDEPENDENT_VARIANCES = 1 - np.eye(4)


def create_evidence(cv_scores, public_scores, difference_variances=INDEPENDENT_VARIANCES, **row_counts):
    return Evidence(
        cv_scores=np.array(cv_scores),
        public_scores=np.array(public_scores),
        row_covariance=convert_to_covariance(np.array(difference_variances)),
        **{"cv_row_count": 10_000, "public_row_count": 2000, "private_row_count": 8000} | row_counts,
    )


def test_the_advised_pair_beats_the_top_two_by_cv_and_by_leaderboard():
    regimes = Regime(train_row_count=1000, test_row_count=1000), Regime("rmse", 1000, 3000, drift=0.2)
    regrets = [simulate_contest(regime, seed) for regime in regimes for seed in range(40)]
    advised, by_cv, by_leaderboard = np.mean(regrets, axis=0)
    assert advised < 0.8 * by_cv
    assert advised < 0.8 * by_leaderboard


def test_expected_maxima_equal_a_monte_carlo_estimate():
    rng = np.random.default_rng(0)
    mean, factor = rng.normal(size=4), rng.normal(size=(4, 4))
    draws = rng.multivariate_normal(mean, factor @ factor.T, 100_000)
    expected = np.maximum(draws[:, :, None], draws[:, None]).mean(axis=0)
    np.testing.assert_allclose(compute_expected_maxima(mean, factor @ factor.T), expected, atol=0.03)


@pytest.mark.parametrize(
    ("name", "compute_score"), [("rmse", root_mean_squared_error), ("auc", roc_auc_score), ("logloss", log_loss)]
)
def test_distances_predict_the_variance_of_a_score_difference(name, compute_score):
    rng, metric = np.random.default_rng(0), get_metric(name)
    signal = rng.normal(size=20_000)
    y = (rng.logistic(size=20_000) < signal).astype(float)
    noise = np.array([0.3, 0.3, 0.3, 0.1, 0.1])[:, None] * rng.normal(size=(5, 20_000))
    decisions = list(1 / (1 + np.exp(-signal - noise))[:, :, None])
    target = encode_target(y, metric)

    scale = estimate_noise_scale(metric, target, Folds(np.arange(20_000) % 5), decisions[:3])
    variance = scale * compute_distances(metric, target.task, decisions[3:])[0, 1] / 400

    blocks = np.arange(20_000).reshape(-1, 400)
    first, second = ([compute_score(y[rows], values[rows, 0]) for rows in blocks] for values in decisions[3:])
    assert np.sqrt(variance) == pytest.approx(np.subtract(first, second).std(ddof=1), rel=0.3)


def test_a_different_submission_is_preferred_to_a_near_copy_of_the_best():
    variances = np.ones((4, 4)) - np.eye(4)
    variances[0, 1] = variances[1, 0] = 1e-4
    scores = [0.8, 0.7999, 0.797, 0.7]
    assert select_pair(create_evidence(scores, scores, variances))[0] == (0, 2)


@pytest.mark.parametrize(("public_row_count", "expected_pair"), [(20, {0, 1}), (1_000_000, {2, 3})])
def test_a_larger_public_leaderboard_counts_for_more(public_row_count, expected_pair):
    evidence = create_evidence([0.82, 0.81, 0.8, 0.79], [0.79, 0.8, 0.81, 0.82], public_row_count=public_row_count)
    assert set(select_pair(evidence)[0]) == expected_pair


def test_history_and_the_report_mark_the_advised_pair(cli, workspace):
    ws = add_members(workspace())
    for name, score in {"m0": 0.95, "m1": 0.93, "m3": 0.8}.items():
        ws.submit(name, out=f"{name}.csv.gz")
        ws.record(name, score)
    ws.submit("m0", out="copy.csv")  # the same predictions are never both of the pair
    ws.submit({"m2": 1, "m3": 1})
    ws.record(None, 0.7)

    entries = cli("history", "--json")

    assert sorted(entry["name"] for entry in entries if entry["advised"]) == ["m0", "m1"]
    assert ws.advise().correlation == pytest.approx(1)
    assert "Select " in cli("history")
    ws.blend(method="mean")
    page = ws.report().read_text(encoding="utf-8")
    assert ws.advise().summary[1] in page
    assert '"1 m0"' in page


def test_history_lists_the_ledger_without_the_data(cli, workspace):
    ws = add_members(workspace(), count=2)
    for name in ("m0", "m1"):
        ws.record(ws.submit(name), 0.9)
    Path("../data/train.csv").unlink()
    assert [entry["name"] for entry in cli("history", "--json")] == ["m0", "m1"]


def test_a_released_ledger_entry_is_a_candidate(tmp_path):
    ws = blendr.open(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format1", tmp_path / "old"))
    assert "two different submissions" in ws.advise().summary[0]
    ws.submit("own")
    assert sorted(ws.advise().pair) == [1, 2]


def test_public_fraction_must_be_a_fraction(workspace):
    path = workspace().root / "blendr.toml"
    path.write_text(f"{path.read_text()}\npublic_fraction = 20.0\n")
    with pytest.raises(blendr.InputError, match="between 0 and 1"):
        blendr.open()
