"""The `blendr audit` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, print_json, print_stdout


def audit_members(
    members: Annotated[
        list[str] | None,
        Argument(help="Names or globs. Default: all members.", autocompletion=completion.complete_member_names),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check the members for leaks, misaligned rows and other faults.

    Example: blendr audit
    """
    findings = workspace.open().audit(*members or ())
    if as_json:
        print_json([asdict(finding) for finding in findings])
        return
    for finding in findings:
        print_stdout(str(finding), "red" if finding.severity == "error" else None)
    if any(finding.severity == "error" for finding in findings):
        print_stdout("\n`blendr blend` leaves out members with an error, unless you name them.")
    elif not findings:
        print_stdout("Nothing wrong was found.")
