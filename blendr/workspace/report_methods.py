"""The methods that a report fits on request, to list them beside the stored blends."""

from collections.abc import Collection

import pandas as pd

from blendr.blenders import METHODS, get_blender
from blendr.blending.all_methods import compare_methods
from blendr.blending.options import ProgressCallback
from blendr.competition.competition import Competition
from blendr.evaluation.growth import LARGE_POOL_ELEMENTS
from blendr.store import MemberMetadata, Store
from blendr.workspace.fold_test import attach_fold_test
from blendr.workspace.selection import build_pool_from_store

LARGE_POOL_METHODS = ("best", "mean", "simplex", "linear")
SMALL_POOL_METHODS = tuple(method for method in METHODS if method not in ("optuna", "auto"))


def compare_other_methods(
    competition: Competition,
    store: Store,
    infos: dict[str, MemberMetadata],
    blend_names: Collection[str],
    progress: ProgressCallback,
) -> pd.DataFrame:
    """Cross-validate on the members in `infos` the methods that are fast enough, except those of `blend_names`."""
    schema, pool = build_pool_from_store(competition, store, infos)
    methods = LARGE_POOL_METHODS if pool.raw_view.element_count > LARGE_POOL_ELEMENTS else SMALL_POOL_METHODS
    blenders = [get_blender(method) for method in methods if f"blend_{method}" not in blend_names]
    pool = attach_fold_test(competition, store, infos, schema, pool)
    return compare_methods(blenders, schema, pool, progress).dropna(subset="score")
