"""`Workspace.grow`: searching for members until the deadline, then storing their blend."""

from dataclasses import dataclass

import numpy as np

from blendr.blending import Blend
from blendr.competition.competition import Competition
from blendr.errors import InputError
from blendr.pool.pool import Pool
from blendr.search.reference_blend import ReferenceBlend
from blendr.search.runner import SearchRunner
from blendr.search.sampler import CandidateSampler
from blendr.store import MemberMetadata, Store
from blendr.store.lineage import select_lowest_level
from blendr.studies import suppress_optuna_logging
from blendr.training.trainer import Trainer
from blendr.workspace.blend import blend_stored_members
from blendr.workspace.selection import build_pool_from_store, select_members


@dataclass
class GrowResult:
    """The result of `Workspace.grow`.

    Attributes
    ----------
    blend : Blend
        The stored blend.
    score : float
        Its cross-fitted score, corrected for the selection bias of the search.
    added : list of str
        The names of the new members.
    tried : int
        The number of candidates evaluated.
    """

    blend: Blend
    score: float
    added: list[str]
    tried: int


def grow_blend(
    trainer: Trainer,
    store: Store,
    feature_set_names: list[str],
    seconds: float,
    seed: int,
    start_time: float,
    runner_class: type[SearchRunner] = SearchRunner,
    sampler_class: type[CandidateSampler] = CandidateSampler,
) -> GrowResult:
    """Search until `start_time + seconds` on the monotonic clock. Tests and benchmarks replace the two classes."""
    competition = trainer.competition
    if not 0 < seconds < np.inf:
        raise InputError(f"seconds must be a finite number above 0; got {seconds}.")
    if not competition.feature_names:
        raise InputError(
            "The train table has no features to learn from. Point `train` in blendr.toml at the full table."
        )
    deadline = start_time + seconds
    trainer.dataset_builder.expire_user_features()
    initial_infos = _select_initial_members(competition, store)

    def build_current_pool() -> Pool | None:
        infos = initial_infos | {name: store.read_metadata(name) for name in runner.added_names}
        return build_pool_from_store(competition, store, select_lowest_level(infos))[1] if infos else None

    with suppress_optuna_logging():
        sampler = sampler_class(trainer, feature_set_names, seed)
        runner = runner_class(trainer, store, sampler, build_current_pool, deadline)
        runner.run()
    blend = blend_stored_members(competition, store, deadline=deadline)
    score = _estimate_unbiased_score(competition, store, blend, runner.screening_folds)
    return GrowResult(blend, score, runner.added_names, runner.tried_count)


def _select_initial_members(competition: Competition, store: Store) -> dict[str, MemberMetadata]:
    stored_infos, _ = store.read_all_metadata()
    if all(info["kind"] == "blend" for info in stored_infos.values()):
        return {}
    infos = select_members(competition, store, ()).infos
    return {name: info for name, info in infos.items() if info["has_test"] or competition.test_file is None}


def _estimate_unbiased_score(
    competition: Competition, store: Store, blend: Blend, screening_fold_indices: list[int]
) -> float:
    """Return the score of `blend`, corrected for selection bias and never better than `blend.score`.

    The reference blend omits the searched members. Its error is scaled by the ratio of the two blends' errors on the
    folds outside `screening_fold_indices`.
    """
    infos = {name: store.read_metadata(name) for name in blend.weights.index}
    unsearched_infos = {name: info for name, info in infos.items() if not info.get("searched")}
    if len(unsearched_infos) in (0, len(infos)):
        return blend.score
    metric, folds = competition.metric, competition.training_folds
    reference = ReferenceBlend(build_pool_from_store(competition, store, select_lowest_level(unsearched_infos))[1])
    decisions = blend.restore_input_order(blend.cross_validation.decisions)
    screening_mask = np.zeros(len(folds.row_folds), dtype=bool)
    for index, (_, validation_indices) in enumerate(folds):
        screening_mask[validation_indices] |= index in screening_fold_indices
    holdout_mask = ~np.isnan(decisions[:, 0]) & ~screening_mask
    if not holdout_mask.any():
        return reference.score
    target, dtype = competition.target[holdout_mask], blend.cross_validation.decisions.dtype
    reference_error = metric.compute_error(target, reference.decisions[holdout_mask].astype(dtype))
    blend_error = metric.compute_error(target, decisions[holdout_mask].astype(dtype))
    error_ratio = blend_error / reference_error if reference_error else 1
    estimated_error = metric.score_to_error(reference.score) * error_ratio
    return metric.error_to_score(max(estimated_error, metric.score_to_error(blend.score)))
