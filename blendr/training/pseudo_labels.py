"""Training on test rows, labeled by a first fit."""

from dataclasses import replace

import numpy as np

from blendr.features.fold_data import FoldRows
from blendr.models.training_data import TrainingData
from blendr.typing import FloatArray


def add_pseudo_labels(
    data: TrainingData, test_rows: FoldRows, predictions: FloatArray, fraction: float, seed: int
) -> TrainingData:
    """Return `data` plus a `fraction` of `test_rows`: the most confident for classes, and random ones for values.

    `predictions`, of shape (test_row_count, output_count), are the labels of `test_rows`.
    """
    target, folds = data.target, data.folds
    if data.loss_name == "multiclass":
        confidences, labels = predictions.max(axis=1), np.eye(data.output_count)[predictions.argmax(axis=1)]
    elif data.loss_name == "binary":
        confidences, labels = np.abs(predictions - 0.5).mean(axis=1), predictions.round()
    else:
        confidences, labels = np.random.default_rng(seed).random(len(predictions)), predictions
    added_count = round(fraction * len(predictions))
    added_indices = np.argsort(-confidences, kind="stable")[:added_count]
    return replace(
        data,
        features=data.features.append_rows(test_rows.select_rows(added_indices)),
        target=target.append_rows(labels[added_indices]),
        folds=folds.append_training_rows(added_count),
    )
