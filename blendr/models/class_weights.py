"""Library parameters that refer to classes by label. A library receives class indices instead."""

from collections.abc import Iterable, Mapping
from typing import Any

from blendr.errors import InputError, format_truncated_list
from blendr.metrics.encoding import normalize_label
from blendr.typing import AnyArray

CLASS_WEIGHT_PARAMETERS = ("class_weight", "class_weights")


def translate_class_weights(params: Mapping[str, Any], labels: AnyArray, indices: Iterable[int]) -> dict[str, Any]:
    """Return the class weight mappings among `params`, keyed as the library sees the classes.

    Parameters
    ----------
    params : mapping
        A class weight mapping is keyed by label or, if its keys are not all labels, by index into `labels`.
    labels : ndarray of shape (class_count,)
    indices : iterable of int
        The classes that the library receives, as 0, 1, 2 and so on.
    """
    translated = {}
    for parameter in CLASS_WEIGHT_PARAMETERS:
        if not isinstance(params.get(parameter), Mapping):
            continue
        weights = {normalize_label(str(key)): weight for key, weight in params[parameter].items()}
        keys = [normalize_label(str(label)) for label in labels]
        if not weights.keys() <= set(keys):
            keys = [normalize_label(str(index)) for index in range(len(labels))]
        if not weights.keys() <= set(keys):
            raise InputError(
                f"{parameter} must have class labels as keys ({format_truncated_list(labels)}); "
                f"got {format_truncated_list(weights)}."
            )
        translated[parameter] = {code: weights.get(keys[index], 1) for code, index in enumerate(indices)}
    return translated
