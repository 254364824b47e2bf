"""A large fold computes each form in blocks, and only for the rows that need it."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from blendr.data.folds import Folds
from blendr.data.target import Target, Task
from blendr.features import fold_data
from blendr.features.fold_data import LabeledFoldData

MATRIX_FORMS = ("ordinal_encoded", "one_hot_encoded", "imputed", "scaled", "importance_scaled", "ranks")


def create_fold(frame, train_count):
    y = np.random.default_rng(1).normal(size=(train_count, 1))
    return LabeledFoldData(frame, Target(Task("regression", 1), y), Folds(np.arange(train_count) % 4))


@pytest.mark.parametrize("form", [*MATRIX_FORMS, "imputed_frame"])
def test_forms_in_blocks_equal_the_rows_of_the_whole_form(form, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "float": np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400)).astype(np.float32),
            "integer": rng.integers(50, size=400),
            "binary": [*rng.choice(["a", "b"], 399), "unseen"],
            "category": rng.integers(40, size=400).astype(str),
        }
    )
    expected = np.asarray(getattr(create_fold(frame, 300), form))
    monkeypatch.setattr(fold_data, "BLOCK_ROW_COUNT", 64)
    monkeypatch.setattr(fold_data, "MAX_SHARED_CELL_COUNT", 0)
    fold = create_fold(frame, 300)
    for row_indices in (np.arange(300), np.arange(300, 400), rng.integers(400, size=500), np.arange(0)):
        np.testing.assert_array_equal(getattr(fold.select_rows(row_indices), form), expected[row_indices])


def test_training_matrix_is_the_only_copy_of_float_columns(monkeypatch):
    monkeypatch.setattr(fold_data, "BLOCK_ROW_COUNT", 1000)
    monkeypatch.setattr(fold_data, "MAX_SHARED_CELL_COUNT", 0)
    frame = pd.DataFrame(np.random.default_rng(0).random((50_000, 40), dtype=np.float32)).add_prefix("x")
    rows = create_fold(frame, 40_000).select_rows(np.arange(40_000))
    tracemalloc.start()
    try:
        matrix = rows.ordinal_encoded
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.3 * matrix.nbytes
