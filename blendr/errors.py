"""Exceptions for errors that the user can correct. Each message states what is wrong, where, and the fix."""

import difflib
from collections.abc import Iterable

MAX_ITEM_LENGTH = 60


class BlendrError(Exception):
    """Base class. The command line prints the message without a traceback, and exits with status 2."""


class InputError(BlendrError, ValueError):
    """A file, array or option is invalid."""


class StoreError(BlendrError):
    """A file of the workspace is missing, corrupt, stale or protected."""


def format_truncated_list(items: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` items, quoted and separated by commas, and the count of the others."""
    texts = [repr(str(item)[:MAX_ITEM_LENGTH]) for item in items]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the valid name closest to `name`, or else lists the valid names."""
    valid_names = list(valid_names)
    if matches := difflib.get_close_matches(name, valid_names, n=1, cutoff=0.7):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from {format_truncated_list(valid_names, 25) or 'none yet'}."
