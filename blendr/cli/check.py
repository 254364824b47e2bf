"""The `blendr check` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from blendr import workspace
from blendr.cli.terminal import JsonOption, print_json, print_stdout
from blendr.errors import InputError


def check_submission(
    file: Annotated[Path, Argument(help="A submission file from any source.")], as_json: JsonOption = False
) -> None:
    """Check a submission's columns, ids and values against the sample. Exits with 2 if it is invalid.

    Example: blendr check submission.csv
    """
    problems = workspace.open().check(file)
    if as_json:
        print_json({"file": str(file), "ok": not problems, "problems": problems})
    if problems:
        raise InputError("\n  ".join([f"{file} is not a valid submission.", *problems]))
    if not as_json:
        print_stdout(f"{file} is a valid submission.")
