"""Labels and weights as libraries take them, and the preparation of a user's scikit-learn object for a fit."""

import copy
import re
from typing import Any, Literal, TypeVar

import numpy as np

from blendr.data.target import Target
from blendr.typing import AnyArray, FloatArray

Estimator = TypeVar("Estimator")


def get_labels(target: Target) -> AnyArray:
    """Return values or class codes, of shape (row_count,) or, for several targets, (row_count, target_count)."""
    y = target.codes if target.task.is_classification else target.y
    return y[:, 0] if y.shape[1] == 1 else y


def get_normalized_weights(target: Target) -> FloatArray | None:
    """Return the row weights with a mean of 1, so that their unit does not change a penalty's strength."""
    return None if target.sample_weight is None else target.sample_weight / target.sample_weight.mean()


def _get_params(estimator: object) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def get_default_input_form(estimator: object) -> Literal["raw", "numbers"]:
    """Return "raw" for an object that selects or encodes columns itself, and otherwise "numbers"."""
    class_names = [type(part).__name__ for part in (estimator, *_get_params(estimator).values())]
    has_encoder = any(re.search("(ColumnTransformer|Encoder|Vectorizer)$", name) for name in class_names)
    first_class = type(getattr(estimator, "steps", [(None, estimator)])[0][1])
    is_transformer = hasattr(first_class, "transform") and not hasattr(first_class, "predict")
    is_custom_transformer = is_transformer and first_class.__module__.partition(".")[0] != "sklearn"
    takes_raw_rows = has_encoder or is_custom_transformer or first_class.__name__ == "FunctionTransformer"
    return "raw" if takes_raw_rows else "numbers"


def clone_with_seed(estimator: Estimator, seed: int) -> Estimator:
    """Return a copy in which every `random_state` is offset by `seed`, and n_jobs=-1 is 1."""
    clone: Any = copy.deepcopy(estimator)
    changes = {}
    for name, value in _get_params(clone).items():
        if name.endswith("random_state") and isinstance(value, int | np.integer | None):
            changes[name] = int(value or 0) + seed
        elif name.endswith("random_state") and seed and hasattr(value, "bytes"):  # a numpy generator
            changes[name] = int.from_bytes(value.bytes(3)) + seed
        elif name.endswith("n_jobs") and value == -1:
            changes[name] = 1
    seeded_clone: Estimator = clone.set_params(**changes) if changes else clone
    return seeded_clone
