"""The `blendr blend` command."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.blend_output import print_blend, print_method_table
from blendr.cli.terminal import JsonOption, show_spinner
from blendr.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

METHOD_HELP = (
    "auto (default), best, mean, median, rank, vote, exponential, hill, simplex, linear, boost, optuna; or all"
)


def blend_members(
    members: Annotated[
        list[str] | None,
        Argument(
            help="Names or globs. Default: all that pass the audit.", autocompletion=completion.complete_member_names
        ),
    ] = None,
    method: Annotated[str | None, Option(help=METHOD_HELP)] = None,
    name: Annotated[str | None, Option(help="The name to store it under. Default: blend_METHOD.")] = None,
    exclude: Annotated[list[str] | None, Option(help="A name, glob or tag:TAG to leave out; repeatable.")] = None,
    weights: Annotated[str | None, Option(help="Fixed weights, as a=0.7,b=0.3.")] = None,
    size: Annotated[int | None, Option(help="Use only this many members: a point of the growth curve.")] = None,
    space: Annotated[str | None, Option(help="Blend in raw, logit, log or rank space.")] = None,
    per_target: Annotated[bool | None, Option("--per-target", help="Fit separate weights per target.")] = None,
    refine: Annotated[bool | None, Option(help="Calibrate, clip or snap where it helps. Default: auto only.")] = None,
    rounds: Annotated[int | None, Option(help="hill, boost: this many rounds. Default: by validation.")] = None,
    line_search: Annotated[bool | None, Option("--line-search", help="hill: choose each step's size.")] = None,
    start: Annotated[int | None, Option(help="hill: start from the mean of this many top members.")] = None,
    bags: Annotated[int | None, Option(help="hill: average this many runs on halves of the members.")] = None,
    max_members: Annotated[int | None, Option(help="hill: the maximum number of members.")] = None,
    negative: Annotated[bool | None, Option(help="hill, linear: allow negative weights.")] = None,
    penalty: Annotated[str | None, Option(help="linear: ridge or lasso.")] = None,
    trials: Annotated[int | None, Option(help="optuna: total trials; a rerun resumes the study.")] = None,
    seed: Annotated[int | None, Option(help="hill, boost, optuna: the random seed.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Blend members, score the blend by cross-validation, and store it.

    Example: blendr blend 'lgbm*' 'xgb*' --method hill
    """
    ws = workspace.open()
    with show_spinner() as progress:
        result = ws.blend(
            *members or (),
            method=method,
            name=name,
            exclude=exclude or (),
            progress=progress,
            weights=None if weights is None else _parse_weights(weights),
            size=size,
            space=space,
            per_target=per_target,
            refine=refine,
            rounds=rounds,
            line_search=line_search,
            start=start,
            bags=bags,
            max_members=max_members,
            negative=negative,
            penalty=penalty,
            trials=trials,
            seed=seed,
        )
    if method == "all":
        print_method_table(cast("pd.DataFrame", result), ws.competition.metric.name, as_json)
    else:
        print_blend(result, as_json)


def _parse_weights(text: str) -> dict[str, float]:
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    try:
        weights = {name.strip(): float(weight) for name, _, weight in pairs}
    except ValueError:
        weights = {}
    if len(weights) < len(pairs) or "" in weights:
        raise InputError(f"--weights must name each member once, as in a=0.7,b=0.3; got {text!r}.")
    return weights
