"""`Workspace.export`: timing a predictor, checking that it works without the workspace, and writing it."""

import math
from numbers import Integral, Real
from pathlib import Path

from blendr.errors import InputError
from blendr.execution.serialization import serialize_with_user_code
from blendr.prediction.batch_dependence import check_batch_independence, find_table_functions
from blendr.prediction.directory import validate_export_directory, write_predictor
from blendr.prediction.graph import TrainedNode, list_nodes
from blendr.prediction.predictor import Predictor
from blendr.prediction.timing import PredictionTimer
from blendr.workspace.predict import PredictorBuilder
from blendr.workspace.time_limit import find_faster_blend

DEFAULT_ROW_COUNT = 1000  # for the times shown, if the competition has no test rows


def export_predictor(
    builder: PredictorBuilder,
    directory: Path,
    allow_batch_dependence: bool,
    max_seconds: float | None,
    row_count: int | None,
) -> None:
    """Write the predictor of `builder` to `directory`. `Workspace.export` describes the parameters."""
    _validate_time_limit(max_seconds, row_count)
    validate_export_directory(directory)  # before any refit
    competition, member, predictor = builder.competition, builder.member, builder.predictor
    if row_count is None:
        row_count = DEFAULT_ROW_COUNT if competition.test_file is None else len(competition.test_file)
    timer = PredictionTimer(competition.features, member.oof.shape[1], int(row_count))
    if max_seconds is None:  # with a limit, check later: the faster blend may omit the unexportable member
        _check_exportable(builder, predictor, allow_batch_dependence)
    time_limit = None
    with builder.enter_workspace():
        seconds = timer.time_predictor(predictor)
        if max_seconds is not None:
            time_limit = {"max_seconds": float(max_seconds), "full_seconds": seconds, "full_score": member.score}
            score = member.score
            if seconds > max_seconds:
                predictor, seconds, score = find_faster_blend(builder, timer, max_seconds, seconds)
            time_limit["score"] = score
            _check_exportable(builder, predictor, allow_batch_dependence)
        trained_nodes = [node for node in list_nodes([predictor.root]) if isinstance(node, TrainedNode)]
        member_costs = [_measure_member(timer, predictor, node) for node in trained_nodes]
    write_predictor(
        predictor,
        directory,
        name=member.name,
        metric=predictor.output_schema.metric.name,
        columns=list(predictor.feature_schema),
        members=[node.name for node in trained_nodes],
        external_members=predictor.external_members,
        timing={"rows": timer.row_count, "seconds": seconds, "members": member_costs},
        time_limit=time_limit,
    )


def _validate_time_limit(max_seconds: object, row_count: object) -> None:
    if row_count is not None and not (isinstance(row_count, Integral) and int(row_count) > 0):
        raise InputError(f"rows must be a whole number, 1 or more; got {row_count!r}.")
    if max_seconds is None:
        return
    if not (isinstance(max_seconds, Real) and 0 < float(max_seconds) < math.inf):
        raise InputError(f"max_seconds must be a finite number above 0; got {max_seconds!r}.")
    if row_count is None:  # the visible test table may be a small sample of the hidden one
        raise InputError("max_seconds needs the number of rows to predict in that time. Pass rows=N, or --rows N.")


def _check_exportable(builder: PredictorBuilder, predictor: Predictor, allow_batch_dependence: bool) -> None:
    if obstacles := builder.export_obstacles[predictor]:
        raise InputError(obstacles[0])
    with predictor.user_files.activate():
        for function, member_name in find_table_functions(predictor.root).items():
            check_batch_independence(function, member_name, allow_batch_dependence)


def _measure_member(timer: PredictionTimer, predictor: Predictor, node: TrainedNode) -> dict[str, object]:
    """Return the time of `node` on its own, with its features and inputs, and the size of its fold models."""
    seconds = sum(timer.time_node(predictor, node).values())
    return {"name": node.name, "seconds": seconds, "bytes": len(serialize_with_user_code(node.pipelines))}
