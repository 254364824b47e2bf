"""The compiled losses and Newton's method, against SciPy and finite differences."""

import numpy as np
import pytest
from scipy import optimize, special

import blendr
from blendr.data.target import Target, Task
from blendr.metrics.calibration import fit_calibration
from blendr.metrics.losses import LogisticLoss, SoftmaxLoss
from blendr.pool.validation import build_pool
from blendr.solvers.derivatives import compute_linear_blend
from blendr.solvers.newton import NewtonSolver


def make_probabilities(class_count, sharpness=1.0, row_count=600):
    """Return probabilities of shape (row_count, 4, class_count), and the labels."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(row_count, 1, class_count))
    oof = special.softmax(sharpness * (signal + 0.5 * rng.normal(size=(row_count, 4, class_count))), axis=2)
    return oof, (signal[:, 0] + rng.gumbel(size=(row_count, class_count))).argmax(axis=1)


def make_logit_pool(oof, y):
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    folds = {"folds": np.arange(len(y)) % 3}
    return build_pool(blendr.Linear(metric="logloss"), oof, y, weights, folds, None)[1].with_space("logit")


@pytest.mark.parametrize("scale", [1e-3, 3, 1e3])
def test_compiled_losses_match_scipy(scale):
    rng = np.random.default_rng(0)
    logits, y = scale * rng.normal(size=(700, 5)), np.eye(5)[rng.integers(5, size=700)]
    losses, gradient, hessian_diagonal = LogisticLoss(Target(Task("binary", 5), y)).compute_elementwise(logits)
    assert losses == pytest.approx(-special.log_expit((2 * y - 1) * logits), abs=1e-12)
    assert gradient == pytest.approx(special.expit(logits) - y, abs=1e-12)
    assert hessian_diagonal == pytest.approx(special.expit(logits) * special.expit(-logits), rel=1e-10, abs=1e-100)
    losses, gradient, _ = SoftmaxLoss(Target(Task("multiclass"), y)).compute_elementwise(logits)
    assert losses == pytest.approx(-y * special.log_softmax(logits, axis=1), abs=1e-11)
    assert gradient == pytest.approx(special.softmax(logits, axis=1) - y, abs=1e-12)


@pytest.mark.parametrize("class_count", [2, 5])
def test_the_hessian_matches_finite_differences(class_count):
    pool = make_logit_pool(*make_probabilities(class_count))

    def compute_derivatives(theta):
        hessian, gradient = NewtonSolver(pool, pool.create_loss(), theta).approximate_loss().sum_blocks()
        return gradient + hessian @ theta, hessian

    theta = np.random.default_rng(0).uniform(0, 0.5, 4 + pool.raw_view.output_count)
    expected = optimize.approx_fprime(theta, lambda point: compute_derivatives(point)[0], 1e-6)
    assert compute_derivatives(theta)[1] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("sharpness", [0.1, 1, 8], ids=["underconfident", "calibrated", "overconfident"])
@pytest.mark.parametrize("class_count", [2, 5])
def test_a_selection_converges_from_the_shared_start_to_its_own_optimum(class_count, sharpness):
    pool = make_logit_pool(*make_probabilities(class_count, sharpness))
    pool = pool.select_blocks((0, 2)).select_members(np.array([3, 1]))
    loss = pool.create_loss()

    def solve_ridge(hessian, gradient):
        return np.linalg.solve(hessian + np.eye(len(gradient)), -gradient)

    def compute_objective(theta):
        return loss(compute_linear_blend(pool, theta))[0] + theta @ theta / 2

    solver = NewtonSolver.from_mean_blend(pool, solve_ridge)
    theta = solver.minimize(solve_ridge, lambda point: point @ point / 2, 1e-12)
    assert theta == pytest.approx(optimize.minimize(compute_objective, np.zeros(len(theta))).x, abs=1e-4)


@pytest.mark.parametrize("sharpness", [0.1, 8])
def test_calibration_minimizes_the_penalized_log_loss(sharpness):
    oof, codes = make_probabilities(5, sharpness)
    logits, y = np.log(oof[:, 0].clip(1e-6, 1 - 1e-6)), np.eye(5)[codes]

    def compute_objective(parameters):
        log_probabilities = special.log_softmax((1 + parameters[0]) * logits + parameters[1:], axis=1)
        return parameters @ parameters / 2 - (y * log_probabilities).sum()

    rule = fit_calibration(Target(Task("multiclass", classes=(np.arange(5),)), y), oof[:, 0])
    expected = optimize.minimize(compute_objective, np.zeros(6)).x
    assert np.append(rule.slope - 1, rule.intercepts) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-12)])
def test_the_logit_space_matches_scipy(dtype, tolerance):
    oof = special.expit(np.random.default_rng(0).uniform(-12, 12, (600, 2))).astype(dtype)
    pool = build_pool(blendr.Linear(metric="auc"), oof, np.arange(600) % 2, None, None, None)[1]
    expected = special.logit(oof.astype(np.float64)).T
    assert pool.with_space("logit").view.values[:, 0] == pytest.approx(expected, abs=tolerance)
