"""The `blendr tag` command."""

from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, print_json, print_stdout
from blendr.errors import format_truncated_list


def tag_members(
    tag: Annotated[str, Argument(help="One word. `tag:WORD` then selects its members, like a glob.")],
    members: Annotated[list[str], Argument(help="Names or globs.", autocompletion=completion.complete_member_names)],
    remove: Annotated[bool, Option("--remove", help="Take the tag off.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Tag members, to select them later.

    Example: blendr tag trees 'lgbm*' 'xgb*'
    """
    names = workspace.open().tag(tag, *members, remove=remove)
    if as_json:
        print_json(names)
    else:
        print_stdout(f"{'Untagged' if remove else 'Tagged'} {format_truncated_list(names)}.")
