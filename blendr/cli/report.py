"""The `blendr report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, print_json, print_stdout, show_spinner


def write_report(
    name: Annotated[
        str | None,
        Argument(
            help="A blend. Default: the latest, or a new one if there is none.",
            autocompletion=completion.complete_member_names,
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Where to write. Default: report.html in the workspace.")] = None,
    compare_methods: Annotated[
        bool, Option("--compare-methods", help="Fit other methods, and list them beside the stored blends.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page about a blend.

    Example: blendr report --out team.html
    """
    with show_spinner() as progress:
        path = workspace.open().report(out, name, compare_methods=compare_methods, progress=progress)
    if as_json:
        print_json({"file": str(path)})
    else:
        print_stdout(f"Wrote {path}")
