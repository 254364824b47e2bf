"""The record of submissions: a JSON file for each, and a compressed copy of each distinct file's bytes."""

import gzip
import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

from blendr.errors import StoreError
from blendr.files import lock_directory, write_atomically

LedgerEntry = dict[str, Any]  # docs/submissions.md lists the keys
REQUIRED_KEYS = ("number", "name", "sha256", "score", "leaderboard", "created")


def compute_sha256(content: bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()


class Ledger:
    """The submissions of the workspace `root`. Callers of `add_entry` and `write_entry` must lock `directory`."""

    def __init__(self, root: Path) -> None:
        self.directory = root / "submissions" / "ledger"

    def _list_numbers(self) -> list[int]:
        return sorted(int(path.stem) for path in self.directory.glob("*.json") if path.stem.isdecimal())

    def _get_entry_path(self, number: int) -> Path:
        return self.directory / f"{number:03}.json"

    def get_next_number(self) -> int:
        """Return the number that the next submission gets."""
        return max(self._list_numbers(), default=0) + 1

    def read_entry(self, number: int) -> LedgerEntry:
        """Read the entry of submission `number`."""
        path = self._get_entry_path(number)
        try:
            entry: LedgerEntry = json.loads(path.read_bytes())
            return {key: entry[key] for key in REQUIRED_KEYS} | entry
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise StoreError(f"{path} is damaged ({error}). Restore it, or move it away.") from error

    def read_entries(self) -> list[LedgerEntry]:
        """Read all entries, oldest first."""
        return [self.read_entry(number) for number in self._list_numbers()]

    def find_entry(self, reference: int | str | Path | None) -> LedgerEntry:
        """Return the latest entry that matches `reference`: a number, a name or a file's content. None matches all."""
        if str(reference).isdecimal() and int(str(reference)) in self._list_numbers():
            return self.read_entry(int(str(reference)))
        matches = [entry for entry in self.read_entries() if reference is None or entry["name"] == reference]
        if not matches and reference is not None and Path(str(reference)).is_file():
            digest = compute_sha256(Path(str(reference)).read_bytes())
            matches = [entry for entry in self.read_entries() if entry["sha256"] == digest]
        if not matches:
            description = "no submission yet" if reference is None else f"no submission {str(reference)!r}"
            raise StoreError(
                f"The ledger has {description}. `blendr history` lists them, and `blendr submit` makes one."
            )
        return matches[-1]

    def _get_content_path(self, digest: str) -> Path:
        return self.directory / f"{digest}.gz"

    def contains_content(self, content: bytes) -> bool:
        """Return whether a submission had exactly these bytes."""
        return self._get_content_path(compute_sha256(content)).is_file()

    def add_entry(self, entry: LedgerEntry, content: bytes) -> None:
        """Store a new entry and a copy of its `content`."""
        with write_atomically(self._get_content_path(entry["sha256"])) as file:
            file.write(gzip.compress(content, compresslevel=1, mtime=0))
        self.write_entry(entry)

    def write_entry(self, entry: LedgerEntry) -> None:
        """Write `entry`, replacing any with the same number."""
        with write_atomically(self._get_entry_path(entry["number"])) as file:
            file.write(json.dumps(entry, indent=1).encode())

    def update_entry(self, number: int, **changes: object) -> LedgerEntry:
        """Apply `changes` to the entry of submission `number`, and return it."""
        with lock_directory(self.directory):
            entry = self.read_entry(number) | changes
            self.write_entry(entry)
        return entry

    def read_content(self, entry: LedgerEntry) -> bytes:
        """Read the submitted bytes, and verify their digest."""
        path = self._get_content_path(entry["sha256"])
        try:
            content = gzip.decompress(path.read_bytes())
        except (OSError, EOFError, zlib.error):
            content = b""
        if compute_sha256(content) != entry["sha256"]:
            raise StoreError(f"{path}, the copy of submission {entry['number']}, is missing or damaged. Restore it.")
        return content

    def read_csv(self, entry: LedgerEntry) -> bytes:
        """Read the submitted bytes, decompressed if the file was a .csv.gz."""
        content = self.read_content(entry)
        return gzip.decompress(content) if entry["file"].lower().endswith(".gz") else content
