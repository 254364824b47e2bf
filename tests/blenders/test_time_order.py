"""The default blend on time-ordered rows, whose errors are correlated within each period."""

import numpy as np
from sklearn.metrics import mean_squared_error

import blendr

PERIOD_ROW_COUNT = 120


def make_periods(rng, period_biases):
    """Return (predictions, y, periods) for `period_biases` of shape (period_count, member_count)."""
    periods = np.arange(len(period_biases)).repeat(PERIOD_ROW_COUNT)
    y = rng.normal(size=len(periods))
    shared_noise = rng.normal(0, 0.3, (len(periods), 1))
    predictions = y[:, None] + shared_noise + period_biases[periods]
    return predictions + rng.normal(0, 0.05, predictions.shape), y, periods


def blend_periods(oof, y, periods, method):
    splitting = {"folds": periods - 1, "time": np.arange(len(y))}
    return blendr.blend(oof, y, "mse", method, keep=range(oof.shape[1]), refine=False, **splitting)


def test_a_bias_of_the_first_period_alone_is_not_subtracted_from_the_second():
    period_biases = np.zeros((6, 4))
    period_biases[1] = 1  # the first period that has predictions
    oof, y, periods = make_periods(np.random.default_rng(0), period_biases)

    blend = blend_periods(oof, y, periods, "auto")

    assert blend.fold_scores[0] < 1.05 * mean_squared_error(y[periods == 2], oof[periods == 2].mean(axis=1))


def test_weights_averaged_over_periods_predict_later_periods_better_than_one_optimum():
    error_ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        oof, y, periods = make_periods(rng, rng.normal(0, 0.4, (6, 12)))
        test, y_test, _ = make_periods(rng, rng.normal(0, 0.4, (40, 12)))
        blends = [blend_periods(oof, y, periods, method) for method in ("auto", "simplex")]
        auto_error, simplex_error = (mean_squared_error(y_test, blend.blender.predict(test)) for blend in blends)
        error_ratios.append(auto_error / simplex_error)

    assert np.mean(error_ratios) < 0.95
