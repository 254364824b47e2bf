"""Folds, blocks and blends under metrics that are averaged over groups."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import blendr
from blendr.data.splitting import make_folds
from blendr.metrics.blocks import assign_blocks, sample_rows
from tests.helpers.pools import make_oof_predictions
from tests.metrics.test_grouped import prepare_grouped, score_grouped

ROW_INDICES = np.arange(1200)
OVERLAPPING_GROUPS = np.where(ROW_INDICES % 17 < 7, ROW_INDICES // 34, 100 + ROW_INDICES)  # parts of two metric groups


def is_whole(partition_ids, group_ids):
    return (pd.Series(partition_ids).groupby(group_ids).nunique() == 1).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": OVERLAPPING_GROUPS}, {"time": ROW_INDICES}, {"folds": ROW_INDICES // 17 % 3}],
    ids=["alone", "overlapping groups", "finer times", "given folds"],
)
def test_folds_and_blocks_keep_metric_groups_whole(options):
    group_ids = ROW_INDICES // 17
    _, target = prepare_grouped("rmse", np.sin(ROW_INDICES), group_ids)

    folds = make_folds(target, **options)

    assert is_whole(folds.row_folds, group_ids)
    assert is_whole(assign_blocks(target, 40, folds), group_ids)
    assert is_whole(assign_blocks(target, 16), group_ids)
    assert is_whole(np.isin(ROW_INDICES, sample_rows(target, 500)), group_ids)
    assert is_whole(folds.row_folds, options.get("groups", group_ids))


@pytest.mark.parametrize(
    ("group_count", "options"),
    [(3, {}), (30, {"time": ROW_INDICES}), (30, {"folds": ROW_INDICES // 400})],
    ids=["few groups", "groups span all times", "given folds"],
)
def test_groups_that_the_folds_must_divide_are_still_scored_whole(group_count, options):
    oof, y = make_oof_predictions("regression", len(ROW_INDICES))
    groups = ROW_INDICES % group_count

    with pytest.warns(UserWarning, match="more than one fold"):
        blend = blendr.blend(oof, y, "pearson", metric_group=groups, **options)

    scored = ~np.isnan(blend.oof)
    assert blend.score == pytest.approx(score_grouped("pearson", y[scored], blend.oof[scored], groups[scored]))
    assert np.isfinite(blend.low)


@pytest.mark.parametrize("metric", ["spearman", "ndcg@5"])
def test_default_blend_ignores_a_member_that_only_predicts_group_offsets(metric):
    rng = np.random.default_rng(0)
    groups = np.arange(2400) // 20
    signal, offsets = rng.normal(size=2400), 5 * rng.normal(size=120)[groups]
    y = 30 + offsets + signal + rng.normal(size=2400)
    noise = rng.normal(size=(3, 2400))
    oof = 30 + np.column_stack([offsets + 2 * noise[0], signal + noise[1], signal + noise[2]])
    train, test = slice(0, 1200), slice(1200, None)

    blend = blendr.blend(oof[train], y[train], metric, metric_group=groups[train])

    optimum = score_grouped(metric, y[test], oof[test, 1:].mean(axis=1), groups[test])
    assert 1 - score_grouped(metric, y[test], blend.predict(oof[test]), groups[test]) < 1.05 * (1 - optimum)


def test_small_groups_count_as_much_as_large_ones_in_the_weights():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(50), [200] * 5 + [4] * 45)
    y = rng.normal(size=len(groups))
    oof = y[:, None] + rng.normal(size=(len(y), 2)) * np.column_stack([groups < 5, groups >= 5])

    assert blendr.blend(oof, y, "mse", "simplex", metric_group=groups).weights.iloc[0] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("metric", ["f1", "logloss", "map@3", "partial_auc@0.3"])
def test_default_blend_of_classes_scores_new_groups_as_it_claims(metric):
    oof, y = make_oof_predictions("binary", 2400, 3)
    oof, groups = special.expit(special.logit(oof) - 2), np.arange(2400) // 40
    train, test = slice(0, 1200), slice(1200, None)

    blend = blendr.blend(oof[train], y[train], metric, folds=3, metric_group=groups[train])

    assert score_grouped(metric, y[test], blend.predict(oof[test]), groups[test]) == pytest.approx(
        blend.score, abs=0.08
    )
