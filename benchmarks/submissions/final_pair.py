"""Simulate contests with a known private score, and compare rules for selecting the final two submissions.

Run `python -m benchmarks.submissions.final_pair [CONTEST_COUNT]`.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from blendr.data.folds import Folds
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target
from blendr.submissions.final_pair import Evidence, select_pair
from blendr.submissions.similarity import compute_distances, convert_to_covariance, estimate_noise_scale
from blendr.typing import FloatArray

FAMILY_COUNT = 4  # submissions of one family share most of their errors
FAMILY_SIZE = 4
REFERENCE_COUNT = 5
RULES = ("advised", "top two by CV", "top two by leaderboard")


@dataclass
class Regime:
    """The metric and sizes of a contest. `drift` is the standard deviation of each family's log error scale on test."""

    metric: str = "rmse"
    train_row_count: int = 3000
    test_row_count: int = 3000
    public_fraction: float = 0.2
    drift: float = 0.0


REGIMES = {
    "typical": Regime(),
    "small public leaderboard": Regime(public_fraction=0.05),
    "small train table": Regime(train_row_count=600, test_row_count=6000, public_fraction=0.3),
    "small private leaderboard": Regime(test_row_count=600),
    "drift": Regime(test_row_count=6000, drift=0.2),
    "AUC": Regime(metric="auc"),
    "log loss with drift": Regime(metric="logloss", test_row_count=6000, drift=0.2),
}


def _simulate_rows(
    generator: np.random.Generator, row_count: int, family_scales: FloatArray, scales: FloatArray, metric_name: str
) -> tuple[FloatArray, FloatArray]:
    """Return labels of shape (row_count,), and predictions of shape (submission_count, row_count, 1)."""
    signal = 1.5 * generator.normal(size=row_count)
    family_errors = family_scales[:, None] * generator.normal(size=(FAMILY_COUNT, row_count))
    individual_errors = scales[:, None] * generator.normal(size=(len(scales), row_count))
    predictions = signal + family_errors.repeat(FAMILY_SIZE, axis=0) + individual_errors
    if metric_name == "rmse":
        return signal + generator.normal(size=row_count), predictions[:, :, None]
    return (generator.random(row_count) < expit(signal)).astype(float), expit(predictions)[:, :, None]


def simulate_contest(regime: Regime, seed: int) -> list[float]:
    """Return the regret of each of `RULES`: by what percentage its better private error exceeds the best of all."""
    generator = np.random.default_rng(seed)
    metric = get_metric(regime.metric)
    family_scales = 0.3 * np.exp(0.08 * generator.normal(size=FAMILY_COUNT))
    scales = 0.08 * np.exp(0.3 * generator.normal(size=FAMILY_COUNT * FAMILY_SIZE))
    test_family_scales = family_scales * np.exp(regime.drift * generator.normal(size=FAMILY_COUNT))
    y, oof = _simulate_rows(generator, regime.train_row_count, family_scales, scales, regime.metric)
    y_test, test = _simulate_rows(generator, regime.test_row_count, test_family_scales, scales, regime.metric)
    target, test_target = encode_target(y, metric), encode_target(y_test, metric)
    public_row_count = round(regime.public_fraction * regime.test_row_count)
    public_indices, private_indices = np.split(np.arange(regime.test_row_count), [public_row_count])

    cv_errors = np.array([metric.compute_error(target, predictions) for predictions in oof])
    public_errors, private_errors = (
        np.array([metric.compute_error(test_target[indices], predictions[indices]) for predictions in test])
        for indices in (public_indices, private_indices)
    )
    references = list(oof[np.argsort(cv_errors)[:REFERENCE_COUNT]])
    noise_scale = estimate_noise_scale(metric, target, Folds(np.arange(len(y)) % 5), references)
    evidence = Evidence(
        cv_scores=-cv_errors,
        public_scores=-public_errors,
        row_covariance=convert_to_covariance(noise_scale * compute_distances(metric, target.task, list(test))),
        cv_row_count=len(y),
        public_row_count=len(public_indices),
        private_row_count=len(private_indices),
    )
    pairs = list(select_pair(evidence)[0]), np.argsort(cv_errors)[:2], np.argsort(public_errors)[:2]
    return [100 * (private_errors[pair].min() / private_errors.min() - 1) for pair in pairs]


def main() -> None:
    """Print each rule's mean regret, and the advised pair's paired lead over each other rule in standard errors."""
    contest_count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    rows = {}
    for name, regime in REGIMES.items():
        regrets = pd.DataFrame([simulate_contest(regime, seed) for seed in range(contest_count)], columns=RULES)
        leads = regrets[list(RULES[1:])].sub(regrets["advised"], axis=0)
        rows[name] = pd.concat([regrets.mean(), (leads.mean() / leads.sem()).add_prefix("z against ")])
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
