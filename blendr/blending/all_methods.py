"""`method="all"`: a table that compares the built-in methods on one pool."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from blendr.blenders import METHODS, get_blender
from blendr.blenders.base import Blender
from blendr.blending.options import ProgressCallback, ignore_progress
from blendr.blending.result import fit_blend
from blendr.errors import InputError
from blendr.pool.pool import Pool
from blendr.pool.validation import InputSchema

SUMMARY_COLUMNS = ["method", "score", "gain", "low", "high", "size", "seconds"]


def create_all_blenders(options: Mapping[str, Any]) -> list[Blender]:
    """Return one blender per built-in method, each with those `options` that it accepts."""
    unused_names = {name for name, value in options.items() if value is not None}
    blenders = []
    for method, blender_class in METHODS.items():
        accepted_names = options.keys() & blender_class().get_params(deep=False)
        blenders.append(get_blender(method, **{name: options[name] for name in accepted_names}))
        unused_names -= accepted_names
    if unused_names:
        raise InputError(f"No method that method='all' compares has the option {min(unused_names)!r}. Leave it out.")
    return blenders


def compare_methods(
    blenders: Iterable[Blender], schema: InputSchema, pool: Pool, progress: ProgressCallback = ignore_progress
) -> pd.DataFrame:
    """Cross-validate each blender on `pool`.

    Returns
    -------
    DataFrame
        One row per blender, best first, with `SUMMARY_COLUMNS` and `refused`: why the method does not apply, or NaN.
    """
    rows = []
    for blender in blenders:
        try:
            # With a shared cache, a method's time would depend on the methods before it.
            result = fit_blend(blender, schema, pool.with_empty_cache(), progress=progress)
            rows.append({column: getattr(result, column) for column in SUMMARY_COLUMNS})
        except InputError as error:
            rows.append({"method": blender.name, "refused": str(error)})
    table = pd.DataFrame(rows, columns=[*SUMMARY_COLUMNS, "refused"])
    return table.sort_values("score", ascending=not pool.metric.greater_is_better, kind="stable", ignore_index=True)
