"""The `blendr remove` command."""

from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, print_json, print_stdout


def remove_members(
    names: Annotated[
        list[str], Argument(help="Names, globs or tag:TAG.", autocompletion=completion.complete_member_names)
    ],
    force: Annotated[
        bool, Option("--force", help="Even if a blend uses it (a copy is kept), or a glob matches imported ones.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove members or blends from the store.

    Example: blendr remove 'knn_*'
    """
    removed_names = workspace.open().remove(names, force)
    if as_json:
        print_json(removed_names)
    else:
        print_stdout("\n".join(f"Removed {name}." for name in removed_names))
