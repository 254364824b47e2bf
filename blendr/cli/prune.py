"""The `blendr prune` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from blendr import workspace
from blendr.cli.terminal import JsonOption, print_json, print_stdout
from blendr.errors import format_truncated_list


def prune_members(
    yes: Annotated[bool, Option("--yes", help="Remove them. Without this, they are only listed.")] = False,
    force: Annotated[bool, Option("--force", help="Include added and imported members.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the members that no blend needs and, with --yes, remove them.

    Example: blendr prune --yes
    """
    result = workspace.open().prune(yes=yes, force=force)
    if as_json:
        print_json(asdict(result))
        return
    verb = "Removed" if yes else "Would remove"
    for name in result.names:
        print_stdout(f"{verb} {name}.")
    if not result.names:
        print_stdout("Nothing to remove.")
    elif yes:
        print_stdout(f"Freed {result.byte_count / 1e6:.1f} MB.")
    else:
        print_stdout(f"Add --yes to remove these, and free {result.byte_count / 1e6:.1f} MB.")
    if result.protected:
        print_stdout(
            f"No blend needs {format_truncated_list(result.protected)}, but blendr cannot create them again. "
            "--force includes them."
        )
