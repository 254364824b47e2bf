"""The `blendr record` command."""

from typing import Annotated

from typer import Argument

from blendr import workspace
from blendr.cli.terminal import JsonOption, print_json, print_stdout
from blendr.errors import InputError


def record_score(
    arguments: Annotated[
        list[str],
        Argument(metavar="[SUBMISSION] SCORE", help="The submission's number, name or file. Default: the latest."),
    ],
    as_json: JsonOption = False,
) -> None:
    """Record the leaderboard score of a submission.

    Example: blendr record 3 0.8123
    """
    if len(arguments) > 2:
        raise InputError("Give a score, or a submission and its score, as in `blendr record 3 0.8123`.")
    entry = workspace.open().record(arguments[0] if len(arguments) == 2 else None, arguments[-1])
    if as_json:
        print_json(entry)
    else:
        print_stdout(
            f"Submission {entry['number']} ({entry['name']}) scored {entry['leaderboard']} on the leaderboard."
        )
