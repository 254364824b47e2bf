"""The digests of a competition's data, cached in `.blendr/` so that `blendr list` need not parse a table.

This module must not import pandas.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from blendr.competition.settings import Settings
from blendr.errors import StoreError
from blendr.files import write_atomically

FOLDS_FILE = "folds.csv"
CACHE_FILE = Path(".blendr", "provenance.json")
CACHE_VERSION = 1  # increment when a digest's definition changes
MAX_HASHED_FILE_BYTES = 2**24

FileStats = dict[str, tuple[int, int, int]]


@dataclass(frozen=True)
class Provenance:
    """Digests of the data that a member is created from.

    Attributes
    ----------
    fingerprint : dict of str to str
        `Competition.fingerprint`, plus `rounded_rows`: the train ids and the labels at single precision.
    train_columns, test_columns : dict of str to str
        The digest of each feature column's values, by column name.
    """

    fingerprint: dict[str, str]
    train_columns: dict[str, str]
    test_columns: dict[str, str]


def read_file_stats(root: Path, settings: Settings) -> FileStats:
    """Return (size, mtime_ns, ctime_ns) of the folds file and of each existing file that `settings` names."""
    names = [FOLDS_FILE]
    for value in vars(settings).values():
        names += value if isinstance(value, list) else [value]
    stats = {name: (root / name).stat() for name in names if isinstance(name, str) and os.path.isfile(root / name)}
    return {name: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()}


def compute_cache_key(root: Path, settings: Settings) -> str:
    """Return a digest that changes whenever `settings` or a data file changes."""
    hasher = hashlib.sha256(repr((CACHE_VERSION, settings)).encode())
    for name, stats in read_file_stats(root, settings).items():
        # A small file can be rewritten within the resolution of its timestamps.
        is_small = stats[0] <= MAX_HASHED_FILE_BYTES
        hasher.update(hashlib.sha256((root / name).read_bytes() if is_small else repr(stats).encode()).digest())
    return hasher.hexdigest()


def read_cached_provenance(root: Path, cache_key: str) -> Provenance | None:
    """Return the provenance cached under `cache_key`, or None if the cache is absent, corrupt or outdated."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return Provenance(**json.loads((root / CACHE_FILE).read_bytes())[cache_key])
    return None


def write_cached_provenance(root: Path, cache_key: str, provenance: Provenance) -> None:
    """Replace the cache. A read-only workspace works without it."""
    with suppress(StoreError), write_atomically(root / CACHE_FILE) as file:
        file.write(json.dumps({cache_key: asdict(provenance)}).encode())
