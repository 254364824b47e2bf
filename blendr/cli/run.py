"""The `blendr run` command."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit

from blendr import workspace
from blendr.cli.terminal import JsonOption, print_json, print_stderr, print_stdout


def run_scripts(
    scripts: Annotated[list[str] | None, Argument(help="Scripts to run. Default: pipelines/*.py, in order.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Train the members that the pipeline scripts describe, skipping those that are up to date.

    Example: blendr run pipelines/more/catboost_members.py
    """
    result = workspace.open().run(*scripts or ())
    if as_json:
        print_json(asdict(result))
    else:
        counts = Counter(member["status"] for member in result.members)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none trained"
        print_stdout(f"Members: {summary}." + ("" if result.failed else " Next: `blendr blend`."))
    if result.failed:
        print_stderr(f"Failed: {', '.join(result.failed)}. The errors are above.", style="red")
        raise Exit(1)
