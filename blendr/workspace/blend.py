"""`Workspace.blend`: blending stored members, and storing the blend as a member."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import pandas as pd
from numpy.linalg import LinAlgError

from blendr.audit import filter_findings
from blendr.audit.arrays import PoolScreen
from blendr.audit.stored import is_verified
from blendr.blenders import get_blender
from blendr.blenders.auto import Auto
from blendr.blenders.base import Blender
from blendr.blenders.fixed import Fixed
from blendr.blenders.optuna_search import Optuna
from blendr.blending.all_methods import compare_methods, create_all_blenders
from blendr.blending.options import MethodLike, ProgressCallback, ignore_progress
from blendr.blending.result import Blend, Screening, fit_blend
from blendr.competition.competition import Competition
from blendr.competition.membership import create_member
from blendr.errors import InputError
from blendr.evaluation.diversity_tables import DiversityTables
from blendr.pool.pool import Pool
from blendr.pool.validation import InputSchema
from blendr.store import Member, MemberMetadata, Store
from blendr.store.lineage import select_lowest_level
from blendr.store.names import validate_name
from blendr.typing import AnyArray
from blendr.workspace.blend_diversity import cache_diversity_tables
from blendr.workspace.fitted_blends import cache_fitted_blend
from blendr.workspace.fold_test import attach_fold_test
from blendr.workspace.selection import (
    Selection,
    build_pool_from_store,
    create_member_loader,
    get_diversity_sources,
    select_members,
)

MembersLike: TypeAlias = str | Member | Blend | Sequence[str | Member | Blend]

OPTIONS_FROM_SETTINGS = ("metric", "greater_is_better", "positive")
MAX_TABULATED_MEMBER_COUNT = 128  # the time of the ablation grows with the fourth power of the member count


def blend_stored_members(
    competition: Competition,
    store: Store,
    members: Iterable[MembersLike] = (),
    method: MethodLike = None,
    name: str | None = None,
    options: Mapping[str, Any] | None = None,
    progress: ProgressCallback = ignore_progress,
    deadline: float = math.inf,
    exclude: MembersLike = (),
) -> Blend:
    """Fit and store a blend. `Workspace.blend` describes the parameters, and `fit_blend` describes `deadline`."""
    blender = get_blender(method, **(options or {}))
    _check_options_match_settings(competition, blender)
    patterns = _get_patterns(members)
    if isinstance(blender, Fixed) and not patterns and isinstance(blender.weights, Mapping | pd.Series):
        patterns = list(blender.weights.keys())
    if isinstance(blender, Optuna) and blender.storage is None:
        from blendr.studies import open_journal  # imports Optuna

        blender.storage = open_journal(competition.root / ".blendr" / "blend.journal")
    name = validate_name(f"blend_{blender.name}" if name is None else name)
    selection, schema, pool = _load_pool(competition, store, patterns, exclude, [blender], progress)
    kept_names = patterns if isinstance(blender, Auto) else pool.names
    verified_names = [info["name"] for info in selection.infos.values() if is_verified(competition, info)]
    screen = PoolScreen(schema, pool, kept_names, verified_names)
    result = fit_blend(
        blender,
        schema,
        pool,
        name=name,
        screening=Screening(screen, selection.left_out, selection.findings),
        sources=get_diversity_sources(selection.infos),
        progress=progress,
        deadline=deadline,
    )
    diversity_tables = _compute_cheap_tables(result) if math.isinf(deadline) else None
    result.member = _create_blend_member(competition, store, selection.infos, result, patterns)
    store.save(result.member)
    cache_fitted_blend(competition, result.member.info, blender)
    if diversity_tables is not None:
        cache_diversity_tables(competition, result.member.info, diversity_tables)
    return result


def compare_stored_methods(
    competition: Competition,
    store: Store,
    members: Iterable[MembersLike],
    name: str | None,
    options: Mapping[str, Any],
    progress: ProgressCallback,
    exclude: MembersLike = (),
) -> pd.DataFrame:
    """Return the table of `Workspace.blend(method="all")`."""
    if name is not None:
        raise InputError(f"method='all' stores no blend, so it takes no name; got {name!r}. Leave the name out.")
    blenders = create_all_blenders(options)
    for blender in blenders:
        _check_options_match_settings(competition, blender)
    selection, schema, pool = _load_pool(competition, store, _get_patterns(members), exclude, blenders, progress)
    table = compare_methods(blenders, schema, pool, progress)
    table.attrs["left_out"] = selection.left_out
    return table


def _compute_cheap_tables(result: Blend) -> DiversityTables | None:
    """Return the report's tables if the pool has cached most of their work, so that they add little to the blend."""
    if isinstance(result.blender, Auto) and len(result.pool) <= MAX_TABULATED_MEMBER_COUNT:
        with suppress(InputError, LinAlgError):  # the blend does not depend on them
            return result.diversity.compute_tables()
    return None


def _check_options_match_settings(competition: Competition, blender: Blender) -> None:
    for option in OPTIONS_FROM_SETTINGS:
        if getattr(blender, option) not in (None, getattr(competition.settings, option)):
            raise InputError(f"In a workspace, {option} comes from blendr.toml. Leave it out, or change it there.")


def _get_patterns(members: Iterable[MembersLike]) -> list[str]:
    """Flatten `members` to names and globs."""
    items: list[Any] = []
    for item in members:
        items += item if isinstance(item, list | tuple) else [item]
    return [getattr(item, "name", item) for item in items]


def _load_pool(
    competition: Competition,
    store: Store,
    patterns: Sequence[str],
    exclude: MembersLike,
    blenders: Sequence[Blender],
    progress: ProgressCallback,
) -> tuple[Selection, InputSchema, Pool]:
    progress("checking members")
    selection = select_members(competition, store, patterns, _get_patterns([exclude]))
    if any(blender.allows_negative_weights and not isinstance(blender, Auto) for blender in blenders):
        _leave_out_upper_levels(selection, patterns)
    with_features = len(blenders) > 1 or blenders[0].takes_features
    progress(f"loading {len(selection.infos)} members")
    schema, pool = build_pool_from_store(competition, store, selection.infos, with_features)
    return selection, schema, attach_fold_test(competition, store, selection.infos, schema, pool)


def _leave_out_upper_levels(selection: Selection, kept_names: Sequence[str]) -> None:
    upper_level_names = selection.infos.keys() - select_lowest_level(selection.infos).keys()
    for name in sorted(upper_level_names - set(kept_names)):
        del selection.infos[name]
        selection.left_out[name] = (
            "It is a stacked member, and signed weights on several levels would flatter the score."
        )
    selection.findings = filter_findings(selection.findings, selection.infos)


def _create_blend_member(
    competition: Competition, store: Store, infos: dict[str, MemberMetadata], result: Blend, patterns: Sequence[str]
) -> Member:
    """Return `result` as a member: its predictions, with the metadata that `BlendMetadata` lists."""
    blender, pool = result.blender, result.pool
    used_mask = blender.fitted_blend_.used_mask
    used_infos = {name: infos[name] for name, is_used in zip(infos, used_mask, strict=True) if is_used}
    names_without_test = [name for name, info in used_infos.items() if not info["has_test"]]
    summary = {key: value for key, value in result.to_dict().items() if key not in ("name", "metric")}
    arrays: dict[str, AnyArray | None] = {
        "oof": result.restore_input_order(result.cross_validation.predictions),
        "oof_answers": result.restore_input_order(result.cross_validation.decisions),
    }
    pool.raw_view.cache.clear()  # free the transformed OOF copies before loading the test predictions
    if not names_without_test:
        features = None if pool.raw_view.features is None else competition.test_features
        test = blender.combine(create_member_loader(store, used_infos, "test"), features)
        arrays |= {"test": test, "test_answers": blender.rule_(test)}
        if pool.fold_test is not None:
            fold_predictions = blender.fitted_blend_.oof_fit.predict(pool.fold_test.view)
            arrays["fold_test"] = pool.fold_test.split_by_fold(fold_predictions)[1:]  # index 0 is the average
    return create_member(
        competition,
        result.name,
        "blend",
        arrays,
        **summary,
        seconds=result.seconds,
        params=_get_stored_params(blender),
        fold_weights=result.fold_weights[list(used_infos)].to_dict("list"),
        lacks_test=names_without_test,
        signed=blender.allows_negative_weights,
        is_average=result.is_average,
        requested=[name for name in patterns if name in infos],
        pool={name: info["hash"] for name, info in infos.items()},
        pins={name: info["hash"] for name, info in used_infos.items()},
    )


def _get_stored_params(blender: Blender) -> dict[str, Any]:
    excluded_names = (*OPTIONS_FROM_SETTINGS, "storage")
    params = blender.get_params(deep=False)
    return {name: value for name, value in params.items() if value is not None and name not in excluded_names}
