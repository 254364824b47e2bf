"""What only large pools do, forced on small ones: concurrent fits, streamed transforms and the memory check."""

import numpy as np
import pytest
from scipy import special, stats

import blendr
from blendr.arrays import memory, streamed_view, threads
from blendr.evaluation import cross_validation
from blendr.pool import spaces

ROW_COUNT = 2000
FOLDS = np.arange(ROW_COUNT) % 3


def make_inputs(metric):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(ROW_COUNT, 1, 3))
    logits = signal + rng.uniform(0.3, 1, (5, 1)) * rng.normal(size=(ROW_COUNT, 5, 3))
    if metric == "rmsle":
        return np.exp(logits[..., 0]), np.exp(signal[:, 0, 0] + 0.3 * rng.normal(size=ROW_COUNT))
    if metric == "auc":
        return special.expit(logits[..., 0]), rng.random(ROW_COUNT) < special.expit(signal[:, 0, 0])
    return special.softmax(logits, axis=2), (signal[:, 0] + rng.gumbel(size=(ROW_COUNT, 3))).argmax(axis=1)


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_the_default_blend_does_not_depend_on_the_number_of_threads(monkeypatch, metric):
    oof, y = make_inputs(metric)
    expected = blendr.blend(oof, y, metric, folds=FOLDS)
    expected_curve = expected.curve
    monkeypatch.setattr(threads, "get_cpu_count", lambda: 5)
    monkeypatch.setattr(threads, "MIN_PARALLEL_ELEMENT_COUNT", 0)
    monkeypatch.setattr(cross_validation, "MIN_CONCURRENT_ELEMENT_COUNT", 0)
    blend = blendr.blend(oof, y, metric, folds=FOLDS)
    np.testing.assert_array_equal(blend.oof, expected.oof)
    np.testing.assert_array_equal(blend.predict(oof), expected.predict(oof))
    assert blend.curve.equals(expected_curve)


@pytest.mark.parametrize(
    ("metric", "method"), [("auc", "auto"), ("auc", "rank"), ("auc", "boost"), ("logloss", "auto"), ("rmsle", "auto")]
)
def test_streamed_transforms_give_the_same_blend_without_a_copy(monkeypatch, metric, method):
    oof, y = make_inputs(metric)
    features = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)) if method == "boost" else None
    expected = blendr.blend(oof, y, metric, method, FOLDS, features=features)
    monkeypatch.setattr(spaces, "MAX_COPY_BYTES", 0)
    monkeypatch.setattr(streamed_view, "BATCH_ELEMENT_COUNT", oof.size // 5)
    blend = blendr.blend(oof, y, metric, method, FOLDS, features=features)
    np.testing.assert_allclose(blend.oof, expected.oof, rtol=1e-6)
    assert not any(isinstance(key, spaces.Space) for key in blend.pool.raw_view.cache)


@pytest.mark.parametrize("metric", ["auc", "logloss"])
def test_shared_derivatives_do_not_carry_a_folds_labels_into_its_predictions(metric):
    oof, y = make_inputs(metric)
    changed_y = y.copy()
    changed_y[:300:3] = y[:300:3][::-1]  # rows of fold 0
    first, second = (blendr.blend(oof, labels, metric, folds=FOLDS).oof for labels in (y, changed_y))
    np.testing.assert_allclose(first[FOLDS == 0], second[FOLDS == 0], rtol=1e-12)
    assert not np.allclose(first[FOLDS == 1], second[FOLDS == 1])


def test_predictions_that_do_not_fit_in_memory_are_refused_before_they_are_copied(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**28)
    monkeypatch.setattr(memory, "get_free_swap_bytes", lambda: 0)
    oof = np.broadcast_to(np.float32(0.5), (2**14, 2**14))
    with pytest.raises(MemoryError, match=r"16,384 members need 1\.00 GiB, but 0\.25 GiB is free"):
        blendr.blend(oof, np.arange(2**14) % 2, "auc")


def test_the_command_line_reports_running_out_of_memory_in_one_message(workspace, cli, monkeypatch):
    ws = workspace()
    ws.add("first", np.linspace(0.1, 0.9, len(ws.y)))
    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 0)
    monkeypatch.setattr(memory, "get_free_swap_bytes", lambda: 0)
    assert "Error: Out of memory." in cli("blend", status=2)


@pytest.mark.parametrize("distinct_count", [1, 2, 7, 1000])
def test_ranks_of_new_rows_interpolate_the_oof_mid_ranks(distinct_count):
    rng = np.random.default_rng(0)
    oof = rng.choice(rng.normal(size=distinct_count), ROW_COUNT)
    test = np.append(oof[:100], 2 * rng.normal(size=600))
    knots, first_indices = np.unique(oof, return_index=True)
    expected = np.interp(test, knots, (stats.rankdata(oof)[first_indices] - 0.5) / ROW_COUNT)
    blender = blendr.Rank(metric="auc").fit(np.column_stack([oof, oof]), np.arange(ROW_COUNT) % 2)
    np.testing.assert_allclose(blender.predict(np.column_stack([test, test])), expected, rtol=1e-12)
