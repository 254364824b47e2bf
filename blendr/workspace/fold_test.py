"""Loading the stored per-fold test predictions of a pool's members."""

from dataclasses import replace

import numpy as np

from blendr.arrays.threads import limit_blas_threads
from blendr.blenders.order import find_best_member
from blendr.competition.competition import Competition
from blendr.pool.inputs import MemberLoader, load_members
from blendr.pool.pool import FoldTest, Pool
from blendr.pool.validation import InputSchema
from blendr.store import MemberMetadata, Store
from blendr.store.fold_test import average_predictions, get_sample_indices
from blendr.typing import FloatArray, IntArray

MAX_OOF_ELEMENT_COUNT = 20_000  # rows x outputs, per member
MAX_VARIANCE_RATIO = 1.5  # below 1 in expectation; the margin is for sampling error


def attach_fold_test(
    competition: Competition, store: Store, infos: dict[str, MemberMetadata], schema: InputSchema, pool: Pool
) -> Pool:
    """Return `pool` with its `fold_test` set, or unchanged if its best member has no per-fold test predictions.

    Averaging the fold models usually helps the baseline most, so measuring it for the blend alone inflates the gain.
    """
    if competition.test_ids is None or not all(info["has_test"] for info in infos.values()):
        return pool
    sample_indices = get_sample_indices(len(competition.test_ids), pool.raw_view.output_count)
    with limit_blas_threads():
        best_name = pool.names[find_best_member(pool)]
    fold_tests = _load_fold_tests(store, infos, pool, best_name, sample_indices)
    if not fold_tests:
        return pool
    row_count = (1 + len(fold_tests[pool.names[0]])) * len(sample_indices)

    def concatenate_folds(name: str) -> FloatArray:
        average = average_predictions(fold_tests[name], pool.metric)
        return np.concatenate([average, *fold_tests[name]])

    members = MemberLoader(pool.names, concatenate_folds)
    view = load_members(members, pool.full_target.task, pool.metric, row_count, None)
    if pool.raw_view.features is not None and competition.test_features is not None:
        features = competition.test_features.take(np.resize(sample_indices, row_count))
        view = replace(view, features=schema.encode_features(features, row_count))
    return replace(pool, fold_test=FoldTest(view, len(sample_indices)))


def _load_fold_tests(
    store: Store, infos: dict[str, MemberMetadata], pool: Pool, best_name: str, sample_indices: IntArray
) -> dict[str, FloatArray]:
    """Return each member's `fold_test`, imputed where it has none; an empty dict if `best_name` has none."""

    def load_fold_test(name: str) -> FloatArray:
        return store.load(name, ("fold_test",), infos[name]["hash"]).arrays.get("fold_test", np.empty((0, 0, 0)))

    expected_shape = load_fold_test(best_name).shape
    if expected_shape[1] != len(sample_indices):
        return {}
    # Fold models can be paired across members only if their counts agree.
    fold_tests = {name: array for name in infos if (array := load_fold_test(name)).shape == expected_shape}
    for name in _find_drifted_members(pool, fold_tests):
        del fold_tests[name]
    if best_name not in fold_tests:
        return {}
    if missing_names := infos.keys() - fold_tests.keys():
        shared_deviations = sum(map(_standardize_deviations, fold_tests.values())) / len(fold_tests)
        for name in missing_names:
            test = store.load(name, ("test",), infos[name]["hash"]).arrays["test"]
            fold_tests[name] = _impute_fold_test(test[sample_indices], np.asarray(shared_deviations))
    return fold_tests


def _find_drifted_members(pool: Pool, fold_tests: dict[str, FloatArray]) -> list[str]:
    """Return the members whose fold models disagree far more on test rows than their OOF predictions allow.

    Between-fold variance is part of a member's OOF distance from the median member, so it should be the smaller one.
    """
    member_indices = [pool.names.index(name) for name in fold_tests]
    row_step = 1 + pool.raw_view.row_count * pool.raw_view.output_count // MAX_OOF_ELEMENT_COUNT
    oof = pool.metric.transform_values(pool.raw_view.values[member_indices, :, ::row_step].astype(np.float64))
    test = pool.metric.transform_values(np.array(list(fold_tests.values()), dtype=np.float64))
    oof_squared_distances = np.square(oof - np.median(oof, axis=0)).mean(axis=(1, 2))
    fold_variances = (test - np.median(test, axis=0)).var(axis=1).mean(axis=(1, 2))
    drifted_mask = fold_variances > MAX_VARIANCE_RATIO * oof_squared_distances
    return [name for name, is_drifted in zip(fold_tests, drifted_mask, strict=True) if is_drifted]


def _standardize_deviations(fold_test: FloatArray) -> FloatArray:
    """Return each fold's deviation from the mean over folds, in standard deviations of that mean over rows."""
    average = fold_test.mean(axis=0, dtype=np.float64)
    scale = average.std(axis=0)
    return np.asarray((fold_test - average) / np.where(scale > 0, scale, np.inf))


def _impute_fold_test(test: FloatArray, shared_deviations: FloatArray) -> FloatArray:
    """Give a member the variation that the other members have in common, which comes from the folds' training rows.

    Assuming no variation would credit the averaging to the baseline alone, and understate the gain.
    """
    deviations = shared_deviations * test.std(axis=0)
    # Shrinking keeps probabilities away from 0 and 1; unlike clipping, it leaves the mean over folds unchanged.
    limit = np.minimum(test - test.min(axis=0), test.max(axis=0) - test) / 2
    max_deviation = np.abs(deviations).max(axis=0)
    shrinkage = np.divide(limit, max_deviation, out=np.ones_like(max_deviation), where=max_deviation > limit)
    return np.asarray(test + deviations * shrinkage)
