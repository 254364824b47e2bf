"""The `blendr export` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, format_score, print_json, print_stdout, print_table


def export_predictor(
    out: Annotated[Path, Option(help="A new directory, or an earlier predictor to replace.")],
    name: Annotated[
        str | None,
        Argument(help="A member or blend. Default: the latest blend.", autocompletion=completion.complete_member_names),
    ] = None,
    max_seconds: Annotated[
        float | None, Option(help="Export the best blend that predicts --rows rows in this time on this machine.")
    ] = None,
    rows: Annotated[int | None, Option(help="The row count for the times. Default: the test table's.")] = None,
    allow_batch_dependence: Annotated[
        bool, Option("--allow-batch-dependence", help="Accept feature functions that read earlier rows of the batch.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a predictor, which predicts new rows without the workspace.

    Example: blendr export --out predictor
    """
    from blendr.prediction.directory import read_manifest

    directory = workspace.open().export(
        out, name, max_seconds=max_seconds, rows=rows, allow_batch_dependence=allow_batch_dependence
    )
    manifest = read_manifest(directory) or {}
    if as_json:
        print_json(manifest | {"directory": str(directory)})
        return
    _print_timing(manifest["timing"], (directory / manifest["pickle"]).stat().st_size)
    if manifest["time_limit"]:
        print_stdout(_describe_time_limit(manifest["time_limit"], manifest["metric"]))
    print_stdout(f"Wrote {directory} ({manifest['name']}). Open it with blendr.load({str(directory)!r}).")
    if manifest["external_members"]:
        print_stdout(f"Pass the predictions of {', '.join(manifest['external_members'])} in `members`.")


def _print_timing(timing: dict[str, Any], total_bytes: int) -> None:
    members = sorted(timing["members"], key=lambda member: -member["seconds"])
    total = {"name": "whole predictor", "seconds": timing["seconds"], "bytes": total_bytes}
    rows = [(row["name"], f"{row['seconds']:,.3f}", f"{row['bytes'] / 1e6:,.2f}") for row in (*members, total)]
    print_table(("member", f"seconds for {timing['rows']:,} rows", "size, MB"), rows)


def _describe_time_limit(limit: dict[str, float], metric: str) -> str:
    score = f"Cross-fitted {metric}: {format_score(limit['score'])}"
    if limit["full_seconds"] <= limit["max_seconds"]:
        return f"{score}. All members fit in {limit['max_seconds']:g} s."
    return (
        f"{score} within {limit['max_seconds']:g} s, against {format_score(limit['full_score'])} "
        f"for the whole blend, which takes {limit['full_seconds']:,.3f} s."
    )
