"""Hill climbing takes the steps of a brute-force search, on pools whose members are nearly tied."""

import numpy as np
import pytest
from scipy import special

import blendr
from blendr.metrics import get_metric
from blendr.metrics.encoding import encode_target

MEMBER_COUNT = 30
ROUND_COUNT = 8
CASES = [
    ("binary", "auc"), ("binary", "average_precision"), ("binary", "logloss"), ("binary", "brier"), ("binary", "f1"),
    ("multiclass", "macro_f1"), ("multiclass", "logloss"), ("ordinal", "qwk"), ("regression", "mae"),
    ("regression", "rmse"), ("regression", "medae"), ("regression", "spearman"), ("regression", "poisson_deviance"),
    ("regression", "rmspe"), ("regression", "max_error"),
]  # fmt: skip


def make_pool(kind, seed, row_count=700):
    """Return float32 predictions of similar members, the target, and row weights that make exact ties unlikely."""
    rng = np.random.default_rng(seed)
    signal = 2 * rng.normal(size=(row_count, 1, 3 if kind == "multiclass" else 1))
    logits = signal + 0.3 * rng.normal(size=(row_count, MEMBER_COUNT, signal.shape[2]))
    latent = signal[:, 0] + rng.logistic(size=signal[:, 0].shape)
    oof, y = {
        "binary": (special.expit(logits), (latent[:, 0] > 0).astype(int)),
        "multiclass": (special.softmax(logits, axis=2), latent.argmax(axis=1)),
        "ordinal": (3 + logits / 2, np.clip(np.rint(3 + latent[:, 0] / 2), 1, 5).astype(int)),
        "regression": (50 + logits, 50 + latent[:, 0]),
    }[kind]
    return oof.astype(np.float32), y, rng.uniform(0.5, 2, row_count)


def assert_steps_are_best(name, oof, y, sample_weight, negative=False, space=None):
    """Check each round's blend against all blends that one step from the previous round's can reach."""
    metric = get_metric(name)
    target = encode_target(y, metric, sample_weight)
    members = np.moveaxis(special.logit(oof.astype(float)) if space else oof.astype(float), 1, 2)

    def compute_error(weights):
        blend = special.expit(members @ weights) if space else members @ weights
        return metric.score_to_error(metric.score_predictions(target, blend))

    previous_weights = np.zeros(MEMBER_COUNT)
    for round_count in range(1, ROUND_COUNT + 1):
        blender = blendr.HillClimb(metric=name, rounds=round_count, negative=negative, space=space)
        weights = blender.fit(oof, y, sample_weight=sample_weight).weights_
        steps = [1 / round_count, -1 / round_count] if negative and round_count > 1 else [1 / round_count]
        candidates = [(1 - step) * previous_weights + step * unit for step in steps for unit in np.eye(MEMBER_COUNT)]
        assert compute_error(weights) == pytest.approx(min(map(compute_error, candidates)), rel=1e-10)
        previous_weights = weights


@pytest.mark.parametrize(("kind", "name"), CASES)
@pytest.mark.parametrize(("seed", "is_weighted", "negative"), [(0, False, False), (1, True, True)])
def test_each_round_takes_the_best_step(kind, name, seed, is_weighted, negative):
    oof, y, weights = make_pool(kind, seed)
    assert_steps_are_best(name, oof, y, weights if is_weighted else None, negative)


def test_steps_in_another_space_are_best():
    assert_steps_are_best("logloss", *make_pool("binary", 2), space="logit")


def test_start_takes_the_exactly_best_members_among_near_duplicates():
    oof, y, _ = make_pool("binary", 3, row_count=5000)
    oof = 0.999 * oof[:, :1] + 0.001 * oof
    metric = get_metric("auc")
    target = encode_target(y, metric)
    scores = np.array([metric.score_predictions(target, oof[:, index]) for index in range(MEMBER_COUNT)])

    weights = blendr.HillClimb(metric="auc", start=5, rounds=1).fit(oof, y).weights_

    assert np.sort(scores[weights > 0]) == pytest.approx(np.sort(scores)[-5:], rel=1e-12)
