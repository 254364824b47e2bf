"""The `blendr compare` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, format_score, print_json, print_table


def compare_members(
    a: Annotated[str, Argument(help="A member or blend.", autocompletion=completion.complete_member_names)],
    b: Annotated[
        str, Argument(help="The member or blend to compare it with.", autocompletion=completion.complete_member_names)
    ],
    as_json: JsonOption = False,
) -> None:
    """Compare A with B on the same rows: the score difference and its confidence interval.

    Example: blendr compare blend_auto lgbm
    """
    comparison = workspace.open().compare(a, b)
    if as_json:
        print_json(asdict(comparison))
        return
    verdict = "within noise" if comparison.low <= 0 <= comparison.high else "more than noise"
    rows = [
        (comparison.metric, f"{format_score(comparison.score_a)} {a}"),
        ("", f"{format_score(comparison.score_b)} {b}"),
        (
            "difference",
            f"{comparison.difference:+.4g} (95% interval {comparison.low:+.4g} to {comparison.high:+.4g}): {verdict}",
        ),
        ("folds won", f"{comparison.folds_won} of {comparison.folds} by {a}"),
        ("leaderboard", f"{comparison.chance:.0%} chance that {a} beats {b} on {comparison.test_rows:,} test rows"),
    ]
    print_table((), rows, left=(0, 1))
