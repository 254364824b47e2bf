"""Blending again with only the members that predict within a time limit."""

from typing import NamedTuple

import numpy as np

from blendr.blenders.budget import BudgetedAuto, MemberCosts
from blendr.blending.result import fit_blend
from blendr.errors import InputError, StoreError
from blendr.prediction.graph import BlendNode, ExternalNode, Node, list_nodes
from blendr.prediction.predictor import Predictor
from blendr.prediction.timing import PredictionTimer
from blendr.store import MemberMetadata
from blendr.training.progress import print_status
from blendr.workspace.fold_test import attach_fold_test
from blendr.workspace.predict import PredictorBuilder
from blendr.workspace.selection import build_pool_from_store, load_pool_metadata

BUDGET_MARGIN = 0.95  # of the budget, after a blend has exceeded the limit


class TimedPredictor(NamedTuple):
    """A `predictor`, its estimated `seconds`, and its cross-fitted `score`."""

    predictor: Predictor
    seconds: float
    score: float


def find_faster_blend(
    builder: PredictorBuilder, timer: PredictionTimer, max_seconds: float, full_seconds: float
) -> TimedPredictor:
    """Return the best blend of the candidate members of `builder.member` that predicts within `max_seconds`.

    `full_seconds` is the time of the full blend. The result is not stored, because it depends on this machine's speed.
    """
    competition, store, member = builder.competition, builder.store, builder.member
    limit = f"max_seconds={max_seconds:g} for {timer.row_count:,} rows"
    if member.info["kind"] != "blend":
        raise InputError(
            f"{member.name!r} takes {full_seconds:.3g} s, more than {limit}. Export a blend, whose members can be "
            "selected, or raise the limit."
        )
    if member.info["metric"] != competition.settings.metric_label:
        raise StoreError(f"{member.name!r} was scored by another metric. Run `blendr blend` again.")
    infos = load_pool_metadata(store, member.info)
    nodes = _build_candidates(builder, infos)
    infos = {node.name: infos[node.name] for node in nodes}
    schema, pool = build_pool_from_store(competition, store, infos)
    pool = attach_fold_test(competition, store, infos, schema, pool)
    costs = MemberCosts.from_operations([timer.time_node(builder.predictor, node) for node in nodes])

    # The members' times omit reading the rows and blending, so each result is timed as a whole.
    min_cost = float(costs.standalone_costs.min())
    budget = max_seconds
    while True:
        blender = BudgetedAuto(costs=costs, max_cost=max(budget, min_cost)).fit_pool(schema, pool)
        used_indices = np.flatnonzero(blender.fitted_blend_.used_mask)
        inputs = [nodes[index] for index in used_indices]
        root = BlendNode(name=member.name, inputs=inputs, schema=schema, fit=blender.fitted_blend_)
        predictor = builder.create_predictor(root, blender.rule_)
        seconds = timer.time_predictor(predictor)
        if seconds <= max_seconds:
            score = fit_blend(blender, schema, pool).score
            summary = f"{len(inputs)} of {len(nodes)} members fit {limit}: {competition.metric.name} {score:#.6g}"
            print_status(f"{summary}, against {member.score:#.6g} without the limit")
            return TimedPredictor(predictor, seconds, score)
        if budget <= min_cost:
            raise InputError(
                f"No blend fits {limit}: the fastest member, {inputs[0].name!r}, takes {seconds:.3g} s. "
                "Raise the limit, or train a faster member."
            )
        budget = BUDGET_MARGIN * min(budget, costs.compute_total(used_indices)) * max_seconds / seconds


def _build_candidates(builder: PredictorBuilder, infos: dict[str, MemberMetadata]) -> list[Node]:
    """Return the nodes of the restorable members that need no external member beyond those of the full blend."""
    external_names = builder.predictor.external_members
    nodes = []
    for name, info in infos.items():
        try:
            node = builder.graph_builder.build_node(builder.store.load(name, None, info["hash"]))
        except StoreError as error:
            print_status(f"Left out {name}. {error}")
            continue
        external_nodes = [dependency for dependency in list_nodes([node]) if isinstance(dependency, ExternalNode)]
        if all(external.name in external_names for external in external_nodes):
            nodes.append(node)
    return nodes
