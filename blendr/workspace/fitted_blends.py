"""The fitted blender of a stored blend: cached when it is blended, and otherwise fitted again."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from blendr.blenders import METHODS, get_blender
from blendr.blenders.base import Blender
from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_test_conflict
from blendr.errors import BlendrError, StoreError
from blendr.evaluation.cross_validation import evaluate_blender
from blendr.evaluation.intervals import BlockScorer
from blendr.pool.pool import Pool
from blendr.prediction.predictor import BlendPredictor
from blendr.store import Member, MemberMetadata, Store
from blendr.training.model_cache import ModelCache, format_blend_entry
from blendr.workspace.fold_test import attach_fold_test
from blendr.workspace.reproduction import is_reproduced
from blendr.workspace.selection import build_pool_from_store, create_member_loader, load_pool_metadata

BLEND_SUFFIX = ".blend"


def cache_fitted_blend(competition: Competition, info: MemberMetadata, blender: Blender) -> None:
    """Cache the fitted `blender` of the blend whose metadata is `info`."""
    cache = ModelCache(competition.root, competition.settings)
    cache.save(format_blend_entry(info, BLEND_SUFFIX), BlendPredictor.from_blender(blender))


def load_fitted_blend(competition: Competition, store: Store, blend: Member) -> BlendPredictor:
    """Return the fitted blender of `blend`; raise StoreError if no refit reproduces its stored predictions."""
    cached_blend = ModelCache(competition.root, competition.settings).load(format_blend_entry(blend.info, BLEND_SUFFIX))
    if isinstance(cached_blend, BlendPredictor):
        return cached_blend
    infos = load_pool_metadata(store, blend.info)
    for blender in _iterate_candidate_blenders(blend.info, infos):
        with suppress(BlendrError):
            schema, pool = build_pool_from_store(competition, store, infos, blender.takes_features)
            pool = attach_fold_test(competition, store, infos, schema, pool)
            if _reproduces_blend(competition, store, blend, blender.fit_pool(schema, pool), pool):
                cache_fitted_blend(competition, blend.info, blender)
                return BlendPredictor.from_blender(blender)
    raise StoreError(
        f"The fitted blender of {blend.name!r} is not cached, and a refit does not reproduce its stored predictions. "
        "Blend again."
    )


def _iterate_candidate_blenders(info: MemberMetadata, infos: dict[str, MemberMetadata]) -> Iterator[Blender]:
    """Yield the blend's method, then its stored weights as a fallback in case the method or the pool has changed."""
    params = {name: value for name, value in info["params"].items() if name != "storage"}
    candidates: list[tuple[str | None, dict[str, Any]]] = []
    if info["method"] in METHODS:
        candidates.append((info["method"], params))
    weights = {name: info["weights"][name] for name in infos}
    candidates.append((None, {"weights": weights, "space": params.get("space"), "refine": params.get("refine")}))
    for method, options in candidates:
        try:
            blender = get_blender(method, **options)
        except (BlendrError, TypeError):  # an option that JSON holds only as text
            continue
        yield blender


def _reproduces_blend(competition: Competition, store: Store, blend: Member, blender: Blender, pool: Pool) -> bool:
    """Compare the test predictions; or the cross-fitted OOF predictions, if there are no usable ones."""
    used_names = {name for name, is_used in zip(pool.names, blender.fitted_blend_.used_mask, strict=True) if is_used}
    if not used_names <= blend.info["pins"].keys():
        return False
    reads_features = pool.raw_view.features is not None
    if blend.test is None or (reads_features and find_test_conflict(competition.provenance, blend.info)):
        validation_pool = pool.validation_pool
        folds = pool.layout.folds.select_rows(validation_pool.row_indices)
        evaluation = evaluate_blender(blender, pool, BlockScorer(pool.metric, validation_pool.target, folds))
        stored_oof = blend.oof[pool.layout.row_indices[validation_pool.row_indices]]
        return is_reproduced(evaluation.cross_validation.predictions, stored_oof)
    pinned_infos = {name: MemberMetadata(hash=content_hash) for name, content_hash in blend.info["pins"].items()}
    features = competition.test_features if reads_features else None
    test = blender.combine(create_member_loader(store, pinned_infos, "test"), features)
    decisions = np.asarray(blender.rule_(test), dtype=np.float64)
    return is_reproduced(test, blend.test) and is_reproduced(decisions, blend.arrays["test_answers"])
