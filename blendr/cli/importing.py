"""The `blendr import` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli.terminal import JsonOption, format_score, print_json, print_stderr, print_stdout


def import_files(
    paths: Annotated[list[str], Argument(help="Files, directories or globs: CSV, Parquet, Feather, .npy or .npz.")],
    name: Annotated[str | None, Option(help="The member's name, if the files contain one member.")] = None,
    column: Annotated[
        list[str] | None, Option(help="A prediction column; repeat for several, or for classes in their order.")
    ] = None,
    id: Annotated[str | None, Option(help="The id column, if it has another name in these files.")] = None,
    scale: Annotated[float | None, Option(help="Multiply the predictions by this.")] = None,
    offset: Annotated[float | None, Option(help="Add this to the predictions, after --scale.")] = None,
    space: Annotated[str | None, Option(help="The transform of the saved values: log, log1p, logit or raw.")] = None,
    force: Annotated[bool, Option("--force", help="Replace members of the same names.")] = False,
    tag: Annotated[list[str] | None, Option(help="A tag for the imported members; repeatable.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Import OOF and test predictions from files.

    Example: blendr import teammate/ "notebooks/*_lgbm.npy"
    """
    from blendr import importing
    from blendr.workspace.findings import print_import_findings

    ws = workspace.open()
    options = importing.ImportOptions(
        name=name, column=column or (), id=id, scale=scale, offset=offset, space=space, force=force, tags=tag or ()
    )
    outcomes = []
    for outcome in importing.import_files(ws.competition, ws.store, paths, options):
        outcomes.append(outcome)
        if outcome.status == "skipped":
            print_stderr(f"Skipped: {outcome.notes[0]}", style="yellow")
        elif outcome.status == "imported" and not as_json:
            print_stdout(f"{outcome.name}: {ws.settings.metric_label} {format_score(outcome.score)}", style="bold")
            print_stdout("\n".join(f"  {note}" for note in outcome.notes))
    if as_json:
        print_json([asdict(outcome) for outcome in outcomes])
    print_import_findings(ws.competition, ws.store, outcomes)
    importing.raise_for_failures(outcomes)
