"""Resolving the `features` argument of `train` to steps, and applying the steps that use no labels."""

import runpy
from pathlib import Path
from typing import Any, cast

import pandas as pd

from blendr.errors import InputError, format_suggestion
from blendr.execution.serialization import prepend_import_path
from blendr.features.base import GlobalStep, Step
from blendr.features.columns import Columns
from blendr.features.function import Function
from blendr.features.parameterized import format_value
from blendr.features.timeline import Timeline
from blendr.features.transformer import SupportsTransform, Transformer

FEATURE_SETS_PATH = Path("pipelines", "_features.py")


def load_feature_sets(root: Path) -> dict[str, Any]:
    """Return the named feature sets of the workspace at `root`."""
    path = root / FEATURE_SETS_PATH
    if not path.is_file():
        return {}
    with prepend_import_path(path.parent):
        feature_sets: dict[str, Any] = runpy.run_path(str(path)).get("FEATURES", {})
    return feature_sets


def resolve_steps(features: object, root: Path) -> list[Step]:
    """Return `features` as a flat list of steps, looking up the names of sets in the workspace at `root`."""
    if features is None:
        return []
    if isinstance(features, str):
        sets = {"raw": None} | load_feature_sets(root)
        if features not in sets:
            raise InputError(
                f"FEATURES in {root / FEATURE_SETS_PATH} has no set {features!r}. {format_suggestion(features, sets)}"
            )
        return resolve_steps(sets[features], root)
    if isinstance(features, list | tuple | pd.Index):
        if len(features) and all(isinstance(part, str) for part in features):
            return [Columns(list(features))]
        return [step for part in features for step in resolve_steps(part, root)]
    if isinstance(features, type):
        raise InputError(f"features contains the class {features.__name__}. Pass an instance: {features.__name__}().")
    if isinstance(features, Step):
        return [features]
    if hasattr(features, "fit_transform"):
        return [Transformer(cast(SupportsTransform, features))]
    if callable(features):
        return [Function(features)]
    raise InputError(
        f"features cannot be {format_value(features)[:80]}. Give a set's name, a list of columns, "
        "a function of the table, a transformer, steps from blendr.features, or a list of these."
    )


def split_steps(steps: list[Step]) -> tuple[list[GlobalStep], list[Step]]:
    """Return the leading steps that use no labels and so run once, and the rest, which run inside each fold."""
    global_steps = []
    for step in steps:
        if not isinstance(step, GlobalStep):
            break
        global_steps.append(step)
    return global_steps, steps[len(global_steps) :]


def apply_steps(steps: list[GlobalStep], frame: pd.DataFrame, timeline: Timeline | None) -> pd.DataFrame:
    """Return `frame` after `steps`, which use no labels."""
    for step in steps:
        frame = step(frame, timeline)
    return frame
