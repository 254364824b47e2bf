"""Matching column names to class labels or target names."""

import re
from collections.abc import Iterable, Iterator, Sequence

from blendr.metrics.encoding import normalize_label


def match_columns(columns: Sequence[str], labels: Sequence[object]) -> list[str] | None:
    """Return each label's column, or None if some label has none.

    A column's name is the label itself, or the label with a prefix and suffix that all share, as in `class_6`.
    """
    return next((matched_columns for _, matched_columns in find_column_sets(columns, labels)), None)


def find_column_sets(columns: Sequence[str], labels: Sequence[object]) -> Iterator[tuple[str, list[str]]]:
    """Find every disjoint set of `columns` that matches `labels`, the most literal match first.

    Yields
    ------
    shared_name : str
        The set's prefix and suffix, joined by an underscore.
    matched_columns : list of str
        One column per label, in the order of `labels`.
    """
    used_columns: set[str] = set()
    for normalize in (str, normalize_label, _normalize_separators):
        columns_by_key = {normalize(column): column for column in columns if column not in used_columns}
        label_keys = [normalize(label) for label in labels]
        if len(set(label_keys)) < len(label_keys):
            continue
        for prefix, suffix in _find_affixes(columns_by_key, label_keys[0]):
            expected_keys = [prefix + label_key + suffix for label_key in label_keys]
            if all(key in columns_by_key for key in expected_keys):
                matched_columns = [columns_by_key.pop(key) for key in expected_keys]
                used_columns.update(matched_columns)
                yield f"{prefix}_{suffix}".strip("_"), matched_columns


def _normalize_separators(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", normalize_label(name))


def _find_affixes(names: Iterable[str], label: str) -> list[tuple[str, str]]:
    """Return each (prefix, suffix) that surrounds `label` in one of `names`, shortest first."""
    affixes = {
        (name[:offset], name[offset + len(label) :])
        for name in names
        for offset in range(len(name))
        if name.startswith(label, offset)
    }
    return sorted(affixes, key=lambda pair: (len(pair[0]) + len(pair[1]), pair))
