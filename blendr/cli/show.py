"""The `blendr show` command."""

import ast
import json
from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, format_score, print_json, print_table
from blendr.errors import InputError

MAX_SHOWN_IMPORTANCE_COUNT = 20
TABLE_KEYS = (
    "kind",
    "level",
    "metric",
    "score",
    "fold_scores",
    "fold_rounds",
    "refit_rounds",
    "seconds",
    "has_test",
    "created",
    "method",
    "params",
    "notes",
    "versions",
)


def show_member(
    name: Annotated[str, Argument(help="A member or blend.", autocompletion=completion.complete_member_names)],
    script: Annotated[bool, Option("--script", help="Print a pipeline script that trains this member.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show how a member or blend was created, and its scores.

    Example: blendr show lgbm
    """
    info = workspace.open().store.read_metadata(name)
    if script:
        text = _build_script(name, info.get("recipe"))
        print(json.dumps({"name": name, "script": text}) if as_json else text)
        return
    if as_json:
        print_json(info)
        return
    rows = [(key.replace("_", " "), _format_value(info.get(key))) for key in TABLE_KEYS if key in info]
    if "level" in info and "pins" in info:
        rows.append(("inputs", _format_value(list(info["pins"]))))
    if "weights" in info:
        nonzero_weights = {member: weight for member, weight in info["weights"].items() if weight}
        rows.append(("weights", _format_value(nonzero_weights)))
    if "feature_importances" in info:
        rows.append(("feature importances", _format_importances(info["feature_importances"])))
    print_table(("name", name), rows, left=(0, 1))


def _build_script(name: str, recipe: str | None) -> str:
    if recipe is None:
        raise InputError(f"{name!r} was not trained in this workspace, so it has no script. Leave --script out.")
    call = f"ws.train({name!r}, {recipe})"
    try:
        tree = ast.parse(call)
    except SyntaxError as error:
        raise InputError(
            f"{name!r} was trained with a lambda or a table, which cannot be written out: {recipe}. "
            "Copy the script that trained it."
        ) from error
    undefined_names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - {"ws", "blendr"}
    comment = f"# Import or define here: {', '.join(sorted(undefined_names))}\n" if undefined_names else ""
    return f"import blendr\n\n{comment}ws = blendr.open()\n{call}"


def _format_importances(importances: dict[str, float]) -> str:
    lines = [f"{importance:6.1%}  {column}" for column, importance in importances.items()]
    if (hidden_count := len(lines) - MAX_SHOWN_IMPORTANCE_COUNT) > 0:
        lines[MAX_SHOWN_IMPORTANCE_COUNT:] = [f"and {hidden_count:,} more (--json)"]
    return "\n".join(lines)


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key} = {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list):
        has_sentences = any(isinstance(item, str) and " " in item for item in value)
        separator = "\n" if has_sentences else ", "
        return separator.join(map(_format_value, value))
    if isinstance(value, float):
        return format_score(value)
    return value if isinstance(value, str) else json.dumps(value)
