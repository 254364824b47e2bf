"""Many members' predictions in one block of memory, and fast passes over it."""

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


def convert_to_pandas(table: T) -> "T | pd.DataFrame":
    """Convert a Polars or Arrow table to pandas. Anything else is returned unchanged."""
    return table.to_pandas() if hasattr(table, "to_pandas") else table
