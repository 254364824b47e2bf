"""The diversity of a stored blend: from its pool, or as tables from the model cache."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from blendr.competition.competition import Competition
from blendr.evaluation.diversity_tables import DiversityTables
from blendr.store import MemberMetadata, Store
from blendr.training.model_cache import ModelCache, format_blend_entry
from blendr.workspace.selection import build_pool_from_store, get_diversity_sources, load_pool_metadata

if TYPE_CHECKING:
    from blendr.evaluation.diversity import Diversity

DIVERSITY_SUFFIX = ".diversity"


def load_diversity(competition: Competition, store: Store, info: MemberMetadata) -> Diversity:
    """Load the OOF predictions of the candidate members of the blend whose metadata is `info`."""
    from blendr.evaluation.diversity import Diversity  # imports scikit-learn

    infos = load_pool_metadata(store, info)
    _, pool = build_pool_from_store(competition, store, infos)
    weights = pd.Series(info["weights"])[list(infos)]
    fold_weights = pd.DataFrame(info["fold_weights"])
    return Diversity(pool, weights, fold_weights, info["signed"], info["is_average"], get_diversity_sources(infos))


def cache_diversity_tables(competition: Competition, info: MemberMetadata, tables: DiversityTables) -> None:
    """Cache the `tables` of the blend whose metadata is `info`."""
    ModelCache(competition.root, competition.settings).save(format_blend_entry(info, DIVERSITY_SUFFIX), tables)


def load_diversity_tables(competition: Competition, store: Store, info: MemberMetadata) -> DiversityTables:
    """Return the tables of the blend whose metadata is `info`, computing them if they are not cached."""
    tables = ModelCache(competition.root, competition.settings).load(format_blend_entry(info, DIVERSITY_SUFFIX))
    if not isinstance(tables, DiversityTables):
        tables = load_diversity(competition, store, info).compute_tables()
        cache_diversity_tables(competition, info, tables)
    return tables
