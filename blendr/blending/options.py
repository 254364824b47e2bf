"""The argument types that `blendr.blend` and `Workspace.blend` share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator

from blendr.metrics.base import Metric

if TYPE_CHECKING:
    from optuna.storages import BaseStorage

MethodLike: TypeAlias = str | BaseEstimator | None
MetricLike: TypeAlias = str | Metric | Callable[..., float] | None
PredictionsLike: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike
FoldsLike: TypeAlias = int | ArrayLike | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None
ProgressCallback: TypeAlias = Callable[[str], None]


class MethodOptions(TypedDict, total=False):
    """The parameters of the built-in blenders. None selects the method's default."""

    size: int | None
    per_target: bool | None
    refine: bool | None
    space: str | None
    weights: Mapping[str, float] | ArrayLike | None
    rounds: int | None
    line_search: bool | None
    start: int | None
    bags: int | None
    max_members: int | None
    negative: bool | None
    penalty: str | None
    towards: str | None
    trials: int | None
    storage: str | BaseStorage | None
    seed: int | None


def get_method_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `arguments` that are keys of `MethodOptions`."""
    return {name: arguments[name] for name in MethodOptions.__annotations__}


def ignore_progress(step: str) -> None:
    """Do nothing; the default `ProgressCallback`."""
