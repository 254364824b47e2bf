"""The decomposition of a blend's loss into member loss and diversity, and the worth of members and groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy

from blendr.arrays import threads
from blendr.arrays.threads import limit_blas_threads
from blendr.blenders.simplex import compute_simplex_weights
from blendr.evaluation.ablation import MemberAblation
from blendr.evaluation.diversity_tables import DiversityTables, LossDecomposition
from blendr.metrics.losses import SquaredLoss
from blendr.pool.pool import Pool
from blendr.solvers.gram import compute_block_grams, compute_output_weights, compute_residual_gram
from blendr.typing import FloatArray, IntArray

# Maps each source of diversity to the labels that group the members. Removing a source keeps, in each group, only the
# members with the same value of that source as the group's best member.
SOURCES: dict[str, tuple[str, ...]] = {
    "algorithm": (),
    "parameters": ("algorithm",),
    "features": ("algorithm",),
    "seed": ("algorithm", "parameters", "features"),
}
MAX_CLUSTER_COUNT = 8


class _Clustering(NamedTuple):
    correlations: FloatArray  # (member_count, member_count), of the residuals
    leaf_order: IntArray  # of the dendrogram
    cluster_ids: IntArray


@dataclass(eq=False, repr=False)
class Diversity:
    """Lazily computed diagnostics of a blend: `split`, `members`, `sources` and `correlations`.

    Parameters
    ----------
    pool : Pool
        The rows and members.
    weights : Series
        The blend's weights, by member name.
    fold_weights : DataFrame of shape (split_count, member_count)
        The weights fitted in each split.
    signed : bool
        Whether the method allows negative weights.
    is_average : bool
        Whether the blend is a convex combination. If not, the simplex blend is decomposed in its place.
    labels : dict of str to dict
        Each member's value of each of `SOURCES`, where known.
    """

    pool: Pool
    weights: pd.Series
    fold_weights: pd.DataFrame
    signed: bool
    is_average: bool
    labels: dict[str, dict[str, str]]

    def __repr__(self) -> str:
        return f"{self.split}\n{self.members}"

    def _repr_html_(self) -> str:
        split_html = pd.DataFrame([self.split]).to_html(index=False)
        return f"{split_html}{self.members.to_html(max_rows=40)}"

    @cached_property
    def _decomposition(self) -> tuple[LossDecomposition, pd.DataFrame]:
        """The decomposition, and each member's loss and diversity: its Bregman divergence from the blend."""
        pool, view = self.pool, self.pool.view
        weights = self.weights.to_numpy() if self.is_average else compute_simplex_weights(pool, approximate=True)
        blend = view.compute_weighted_sum(weights)
        loss = pool.create_loss(blend).remove_smoothing()
        blend_loss, gradient, _ = loss(blend)
        if type(loss) is SquaredLoss:  # needs no pass over the rows
            member_losses = np.einsum("kmm->m", compute_residual_gram(pool)) * pool.target.weight_sum
        else:
            member_losses = np.array(
                threads.map_parallel(
                    lambda index: loss(view.get_member(index))[0], range(len(pool)), view.element_count
                )
            )
        first_order_changes = view.compute_dot_products(gradient).sum(axis=0) - (gradient * blend).sum()
        diversities = member_losses - blend_loss - first_order_changes

        normalizer = pool.target.weight_sum * pool.full_target.task.target_count
        decomposition = LossDecomposition(
            loss=loss.name,
            of="the blend" if self.is_average else "the simplex of its members",
            members_loss=float(weights @ member_losses / normalizer),
            diversity=float(weights @ diversities / normalizer),
            blend_loss=float(blend_loss / normalizer),
        )
        table = pd.DataFrame({"loss": member_losses, "diversity": diversities}, index=pool.names) / normalizer
        return decomposition, table

    @property
    def split(self) -> LossDecomposition:
        """The blend's loss, as its members' mean loss minus their diversity."""
        return self._decomposition[0]

    @property
    def _member_losses(self) -> pd.DataFrame:
        return self._decomposition[1]

    @cached_property
    def _clustering(self) -> _Clustering:
        member_count = len(self.pool)
        gram = compute_block_grams(self.pool).sum(axis=0)
        mean_residuals = gram[:, :-2, -1] / gram[0, -1, -1]  # (output_count, member_count)
        output_covariances = compute_residual_gram(self.pool) - mean_residuals[:, :, None] * mean_residuals[:, None]
        covariance = np.tensordot(compute_output_weights(self.pool), output_covariances, 1)
        standard_deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        correlations = np.clip(covariance / standard_deviations / standard_deviations[:, None], -1, 1)
        if member_count == 1:
            return _Clustering(correlations, np.zeros(1, int), np.ones(1, int))
        distances = np.sqrt(1 - correlations[np.triu_indices(member_count, 1)])
        linkage = hierarchy.linkage(distances, "ward")
        cluster_ids = hierarchy.fcluster(linkage, min(MAX_CLUSTER_COUNT, round(member_count**0.5)), "maxclust")
        return _Clustering(correlations, hierarchy.leaves_list(linkage), cluster_ids)

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlations of the members' residuals, ordered so that similar members are adjacent."""
        correlations, order, _ = self._clustering
        return pd.DataFrame(correlations, self.pool.names, self.pool.names).iloc[order, order]

    @cached_property
    def _ablation(self) -> MemberAblation:
        return MemberAblation(self.pool, self.signed)

    @cached_property
    def members(self) -> pd.DataFrame:
        """One row per member, by descending `worth`: the percentage by which the validation loss rises without it."""
        member_count = len(self.pool)
        removed_masks = np.eye(member_count, dtype=bool)
        with limit_blas_threads():
            worths = threads.map_parallel(self._ablation.compute_loss_increase, removed_masks, member_count**3)
            table = self._member_losses.assign(worth=worths, cluster=self._clustering.cluster_ids)
        fold_weights = self.fold_weights.reindex(columns=self.pool.names, fill_value=0.0)
        table = table.assign(
            weight=self.weights, weight_sd=fold_weights.std(ddof=0), folds_used=(fold_weights != 0).sum()
        )
        return table.rename_axis("member").sort_values("worth", ascending=False, kind="stable")

    @cached_property
    def sources(self) -> pd.DataFrame:
        """The worth of each source of diversity, and of each algorithm and feature set. Empty if none are known."""
        names = pd.Index(self.pool.names)
        rows = []
        with limit_blas_threads():
            for source, description, removed_names in self._iterate_groups():
                worth = self._ablation.compute_loss_increase(names.isin(removed_names))
                rows.append((source, description, len(removed_names), worth))
        table = pd.DataFrame(rows, columns=["source", "without", "members", "worth"])
        return table.sort_values("worth", ascending=False, kind="stable", ignore_index=True)

    def compute_tables(self) -> DiversityTables:
        """Return all diagnostics, without a reference to the pool."""
        return DiversityTables(self.split, self.members, self.sources, self.correlations, self.pool.raw_view.row_count)

    def _iterate_groups(self) -> Iterator[tuple[str, str, pd.Index]]:
        """Yield (source, description, member names) for each group of members to remove."""
        names_by_loss = [name for name in self._member_losses.sort_values("loss").index if name in self.labels]
        if not names_by_loss:
            return
        labels = pd.DataFrame([self.labels[name] for name in names_by_loss], names_by_loss, list(SOURCES)).astype(str)
        for source, shared_sources in SOURCES.items():
            group_keys = [labels[key] for key in shared_sources] or np.zeros(len(labels))
            best_labels = labels.groupby(group_keys)[source].transform("first")
            removed_names = labels.index[labels[source] != best_labels]
            if len(removed_names):
                yield source, "all but the best", removed_names
        for source in ("algorithm", "features"):
            if labels[source].nunique() > 1:
                short_labels = labels[source].str.replace("blendr.features.", "")
                for label, removed_names in labels.groupby(short_labels).groups.items():
                    yield source, str(label), removed_names
