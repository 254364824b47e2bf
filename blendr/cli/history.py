"""The `blendr history` command."""

from datetime import datetime

from blendr import workspace
from blendr.cli.terminal import JsonOption, format_score, print_json, print_stderr, print_stdout, print_table
from blendr.errors import BlendrError
from blendr.submissions.ledger import LedgerEntry


def show_history(as_json: JsonOption = False) -> None:
    """List the submissions with their CV and leaderboard scores and, once one is recorded, the two to select.

    Example: blendr history
    """
    ws = workspace.open()
    entries, summary = ws.history(), []
    if any(entry["leaderboard"] is not None for entry in entries):  # the advice reads the data, which is slow
        try:
            advice = ws.advise()
        except BlendrError as error:  # the ledger stays readable without the data
            print_stderr(f"Warning: no advice on which submissions to select. {error}", style="yellow")
        else:
            summary = advice.summary
            for entry in entries:
                entry["advised"] = entry["number"] in advice.pair
                entry["expected_gap"] = advice.expected_gaps.get(entry["number"])
    if as_json:
        print_json(entries)
    elif not entries:
        print_stdout("No submissions yet. Create one with `blendr submit`.")
    else:
        _print_entries(entries)
        if summary:
            print_stdout("\n" + "\n".join(summary))


def _print_entries(entries: list[LedgerEntry]) -> None:
    rows = [
        (
            f"{'* ' if entry.get('advised') else ''}{entry['number']}",
            f"{datetime.fromisoformat(entry['created']).astimezone():%Y-%m-%d %H:%M}",
            entry["name"],
            format_score(entry["score"]),
            format_score(entry["leaderboard"]),
            entry["file"],
            entry["message"] or "",
        )
        for entry in entries
    ]
    print_table(("#", "created", "name", "score", "leaderboard", "file", "message"), rows, left=(1, 2, 5, 6))
