"""Drift between the train and test features, found by a classifier of their rows (adversarial validation)."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from blendr.audit.finding import Finding
from blendr.competition.competition import Competition
from blendr.data.folds import Folds
from blendr.typing import AnyArray, BoolArray, FloatArray, IntArray

MAX_ROW_COUNT = 5000  # from each table
MIN_ROW_COUNT = 50
BIN_COUNT = 10
MAX_CATEGORY_COUNT = 30
MIN_CATEGORY_ROW_COUNT = 20
MIN_AUC_EXCESS = 0.05
FALSE_ALARM_RATE = 0.001  # of each of the two classifiers, over all columns
FOLD_EXCESS_FACTOR = 1.5  # the test rows are one more period or set of groups, and may differ more than any fold
MIN_COUNTER_VALUE_COUNT = 10
TIME_NAME = re.compile(r"year|quarter|month|week|day|date|time|period|season", re.IGNORECASE)
MAX_JOINT_COLUMN_COUNT = 100
MIN_GAIN_FRACTION = 0.1
MAX_LISTED_COLUMN_COUNT = 10


def find_feature_drift(competition: Competition) -> list[Finding]:
    """Return a note that names the feature columns whose distribution differs between the train and test rows."""
    if competition.test_file is None or not competition.feature_names:
        return []
    ignored_names = (competition.settings.time, competition.settings.group, *competition.settings.id_columns)
    names = [name for name in competition.feature_names if name not in ignored_names]
    test = competition.test_features
    assert test is not None
    return compare_features(competition.features[names], test[names], competition.folds)


def compare_features(train: pd.DataFrame, test: pd.DataFrame, folds: Folds) -> list[Finding]:
    """Classify a sample of the rows as train or test: by each column alone, and then by the other columns together.

    Parameters
    ----------
    train, test : DataFrame
        The same columns.
    folds : Folds
        Of the train rows. With groups or times, a difference that the folds show too is expected, and not reported.

    Returns
    -------
    list of Finding
    """
    if min(len(train), len(test)) < MIN_ROW_COUNT:
        return []
    generator = np.random.default_rng(0)
    train_indices = np.sort(generator.permutation(len(train))[:MAX_ROW_COUNT])
    test_indices = np.sort(generator.permutation(len(test))[:MAX_ROW_COUNT])
    if folds.time_ranks is not None:
        train_indices = train_indices[np.argsort(folds.time_ranks[train_indices], kind="stable")]
    sample = pd.concat([train.iloc[train_indices], test.iloc[test_indices]], ignore_index=True)
    test_mask = np.arange(len(sample)) >= len(train_indices)
    codes = {name: _assign_bins(column) for name, column in sample.items() if not _is_id_or_time(column, test_mask)}
    has_dependent_rows = folds.is_time_ordered or folds.group_ids is not None
    row_folds = folds.row_folds[train_indices]
    fold_masks = [row_folds == fold_id for fold_id in np.unique(row_folds)] if has_dependent_rows else []

    aucs = {}
    for name, bins in codes.items():
        auc = _compute_column_auc(bins, test_mask)
        expected_excess = max((_compute_column_auc(bins[~test_mask], mask) - 0.5 for mask in fold_masks), default=0)
        is_large = auc - 0.5 >= MIN_AUC_EXCESS + FOLD_EXCESS_FACTOR * max(expected_excess, 0)
        if is_large and _compute_p_value(bins, test_mask) < FALSE_ALARM_RATE / len(codes):
            aucs[name] = auc
    descriptions = [f"{name!r} (AUC {aucs[name]:.2f})" for name in sorted(aucs, key=aucs.__getitem__, reverse=True)]
    findings = [_create_finding(descriptions, "")] if aucs else []

    other_names = [name for name in codes if name not in aucs][:MAX_JOINT_COLUMN_COUNT]
    if len(other_names) > 1 and not has_dependent_rows:  # trees would recognize each group or period
        findings += _find_joint_drift(pd.DataFrame({name: codes[name] for name in other_names}), test_mask)
    return findings


def _create_finding(descriptions: Sequence[str], qualifier: str) -> Finding:
    listing = ", ".join(descriptions[:MAX_LISTED_COLUMN_COUNT])
    if len(descriptions) > MAX_LISTED_COLUMN_COUNT:
        listing += f" and {len(descriptions) - MAX_LISTED_COLUMN_COUNT} more columns"
    message = (
        f"A classifier tells test rows from train rows by {listing}{qualifier}, so CV may not predict the test score. "
        "Check that both tables were prepared alike, or train without these columns."
    )
    return Finding("drift", "note", [], message)


def _is_id_or_time(column: pd.Series, test_mask: BoolArray) -> bool:
    """Return whether `column` holds dates, or numbers that count up through the rows or on from train to test."""
    if column.dtype.kind == "M":
        return True
    train, test = column[~test_mask].dropna(), column[test_mask].dropna()
    if column.dtype.kind not in "iuf" or train.nunique() < 2 or test.empty:
        return False
    gap = float(test.min()) - float(train.max())
    if gap >= 0 and (train.is_monotonic_increasing or TIME_NAME.search(str(column.name))):
        return True
    values = np.unique(train).astype(np.float64)
    if len(values) < MIN_COUNTER_VALUE_COUNT:
        return False
    if train.is_monotonic_increasing or train.is_monotonic_decreasing:
        return bool(test.is_monotonic_increasing or test.is_monotonic_decreasing)
    # A counter goes on in steps like those in the middle of its range. The sparse tail of a shifted feature does not.
    middle_steps = np.diff(values[len(values) // 4 : -len(values) // 4])
    return bool(0 <= gap <= 2 * middle_steps.max())


def _assign_bins(column: pd.Series) -> IntArray:
    """Return a quantile bin or category index for each row. 0 is for missing values, and 1 for rare categories."""
    if column.dtype.kind in "iuf" and column.nunique() > BIN_COUNT:
        bins = np.ceil(column.rank(pct=True) * BIN_COUNT)
    else:
        counts = column.value_counts().head(MAX_CATEGORY_COUNT)
        bins = counts.index[counts >= MIN_CATEGORY_ROW_COUNT].get_indexer(column) + 2
    return np.asarray(np.where(column.isna(), 0, bins), dtype=np.intp)


def _split_halves(row_count: int) -> list[BoolArray]:
    first_mask = np.random.default_rng(0).random(row_count) < 0.5
    return [first_mask, ~first_mask]


def _compute_column_auc(bins: IntArray, positive_mask: BoolArray) -> float:
    """Return the two-fold cross-validated AUC of each bin's fraction of positive rows; 0.5 if it is undefined."""
    bin_count = bins.max() + 1
    aucs = []
    for fit_mask in _split_halves(len(bins)):
        positives, negatives = (
            np.bincount(bins[fit_mask & mask], minlength=bin_count) for mask in (positive_mask, ~positive_mask)
        )
        ratios = (positives + positive_mask.mean()) / (positives + negatives + 1)
        positive_scores, negative_scores = (ratios[bins[~fit_mask & mask]] for mask in (positive_mask, ~positive_mask))
        is_defined = len(positive_scores) and len(negative_scores)
        aucs.append(_compute_auc(positive_scores, negative_scores) if is_defined else 0.5)
    return float(np.mean(aucs))


def _compute_p_value(bins: IntArray, test_mask: BoolArray) -> float:
    """Test the independence of `bins` and `test_mask` with Pearson's chi-squared statistic."""
    counts = pd.crosstab(bins, test_mask).to_numpy()
    expected_counts = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return float(scipy.special.chdtrc(len(counts) - 1, ((counts - expected_counts) ** 2 / expected_counts).sum()))


def _compute_auc(positive_scores: FloatArray, negative_scores: FloatArray) -> float:
    sorted_scores = np.sort(negative_scores)
    counts_below = np.searchsorted(sorted_scores, positive_scores, side="left")
    counts_not_above = np.searchsorted(sorted_scores, positive_scores, side="right")
    return float((counts_below + counts_not_above).mean() / (2 * len(negative_scores)))


def _find_joint_drift(bins: pd.DataFrame, test_mask: BoolArray) -> list[Finding]:
    """Fit boosted trees to half of the rows, which find a changed relation between columns."""
    import lightgbm  # slow to import, and no other check needs it

    fit_mask, validation_mask = _split_halves(len(bins))
    values: AnyArray = bins.to_numpy(np.float32)
    params = {"objective": "binary", "num_leaves": 15, "learning_rate": 0.2, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(params, lightgbm.Dataset(values[fit_mask], test_mask[fit_mask]), num_boost_round=40)
    scores = np.asarray(booster.predict(values, num_threads=1))
    test_scores, train_scores = scores[validation_mask & test_mask], scores[validation_mask & ~test_mask]
    auc = _compute_auc(test_scores, train_scores)
    standard_error = np.sqrt((1 / len(test_scores) + 1 / len(train_scores)) / 12)  # without drift
    if auc - 0.5 < max(MIN_AUC_EXCESS, -scipy.special.ndtri(FALSE_ALARM_RATE) * standard_error):
        return []
    gains = pd.Series(booster.feature_importance("gain"), bins.columns).sort_values(ascending=False)
    min_gain = min(max(MIN_GAIN_FRACTION * gains.iloc[0], 2 * gains.median()), gains.iloc[1])  # two columns at least
    names = gains.index[gains >= min_gain]
    return [_create_finding([repr(name) for name in names], f" taken together (AUC {auc:.2f})")]
