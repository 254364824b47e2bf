"""What the default scripts adapt to: the size of the table, and whether it has extra rows."""

import math

import blendr
from blendr.features import ExtraStatistics

# Limits on `compute_size`. Raise them if you have the time or the cores.
MEDIUM = 150_000
LARGE = 300_000
HUGE = 1_500_000


def compute_size(ws: blendr.Workspace) -> int:
    """Return the number of train rows, times the square root of the number of classes or targets."""
    row_count, output_count = ws.competition.target.y.shape
    return round(row_count * math.sqrt(output_count))


def check_size(ws: blendr.Workspace, members: str, max_size: int) -> bool:
    """Return whether the table's size is at most `max_size`. If not, print that `members` are skipped."""
    size = compute_size(ws)
    if size > max_size:
        print(f"Skipped {members}: table size {size:,} is above {max_size:,} (see pipelines/_table.py).")
    return size <= max_size


def get_extra_steps(ws: blendr.Workspace) -> list[object]:
    """Return the steps that describe a row by the rows of `blendr init --extra`, if there are any."""
    return [] if ws.extra is None else [ExtraStatistics()]
