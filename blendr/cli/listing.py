"""The `blendr list` command."""

from typing import Annotated, Any

from typer import Argument

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, format_score, print_json, print_stderr, print_stdout, print_table

JSON_KEYS = (
    "name",
    "score",
    "kind",
    "level",
    "metric",
    "fold_scores",
    "seconds",
    "has_test",
    "created",
    "hash",
    "stale",
    "tags",
)


def list_members(
    members: Annotated[
        list[str] | None,
        Argument(help="Names, globs or tag:TAG. Default: all.", autocompletion=completion.complete_member_names),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the members and blends, best first.

    Example: blendr list 'lgbm*'
    """
    ws = workspace.open()
    infos = ws.list(*members or ())
    for info in infos:
        if "error" in info:
            print_stderr(f"Warning: {info['error']}", style="yellow")
    infos = [info for info in infos if "error" not in info]
    if as_json:
        print_json([{key: info[key] for key in JSON_KEYS if key in info} for info in infos])
    elif not infos:
        print_stdout("No members yet. Train some with `blendr run`, or import some with `blendr import`.")
    else:
        rows = [
            (
                info["name"],
                format_score(info["score"]),
                _format_kind(info),
                f"{info['seconds']:.1f}" if "seconds" in info else "-",
                "yes" if info["has_test"] else "no",
                " ".join(info["tags"]),
            )
            for info in infos
        ]
        tags_heading = "tags" if any(info["tags"] for info in infos) else ""
        print_table(("name", ws.settings.metric_label, "kind", "seconds", "test", tags_heading), rows, left=(0, 2, 5))
        for info in infos:
            if "stale" in info:
                print_stdout(f"Stale: {info['name']!r} {info['stale']}.")


def _format_kind(info: dict[str, Any]) -> str:
    level = f", level {info['level']}" if "level" in info else ""
    return f"{info['kind']}{level}{' (stale)' if 'stale' in info else ''}"
