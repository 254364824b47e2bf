"""The cache of fitted models, in `.blendr/models/`. Every entry can be fitted again, so no failure here is an error."""

import hmac
import os
import pickle
import secrets
import shutil
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from blendr.competition.digests import compute_digest
from blendr.competition.settings import Settings
from blendr.errors import InputError
from blendr.execution.serialization import serialize_with_user_code
from blendr.store import MemberMetadata

CACHE_DIRECTORY = ".blendr"  # in the workspace: caches and checkpoints, all safe to delete
DEFAULT_MAX_MEGABYTES = 4000
MIN_FREE_BYTES = 200_000_000  # left on the disk for the store
SECRET_FILE = ".secret"
SIGNATURE_SIZE = 32
FIT_SUFFIX = ".fit"
PICKLED_LIBRARIES = ("blendr", "numpy", "pandas", "scikit-learn")


class ModelCache:
    """Pickles by name, within a size limit. It rejects entries that were copied from another directory.

    Each entry is signed with a key that includes the ctime and inode of the secret's file, which no copy, archive or
    checkout preserves. The signature also rejects a truncated entry, and one from other library versions.

    Parameters
    ----------
    root : Path
        The workspace directory.
    settings : Settings
        Its `model_cache_mb` is the size limit.
    """

    def __init__(self, root: Path, settings: Settings) -> None:
        megabytes = DEFAULT_MAX_MEGABYTES if settings.model_cache_mb is None else settings.model_cache_mb
        if megabytes < 0:
            raise InputError(f"The setting `model_cache_mb` must be 0 or more; got {megabytes}.")
        self.directory = root / CACHE_DIRECTORY / "models"
        self.max_bytes = megabytes * 1_000_000

    def read(self, name: str) -> bytes | None:
        """Return the content of the entry `name`, or None if there is none with a valid signature."""
        path = self.directory / name
        if path.parent != self.directory:  # `name` may come from a member's metadata
            return None
        with suppress(OSError, ValueError):
            with path.open("rb") as file:
                signature, content = file.read(SIGNATURE_SIZE), file.read()
            if hmac.compare_digest(signature, self._sign(name, content)):
                with suppress(OSError):
                    os.utime(path)  # for the order of eviction
                return content
        return None

    def load(self, name: str) -> Any:  # noqa: ANN401 - as `pickle.loads`
        """Return the unpickled entry `name`, or None if it is missing or cannot be unpickled."""
        content = self.read(name)
        with suppress(Exception):
            return None if content is None else pickle.loads(content)
        return None

    def write(self, name: str, content: bytes) -> None:
        """Store `content` as the entry `name` if there is space, evicting the least recently used entries."""
        size = SIGNATURE_SIZE + len(content)
        if size > self.max_bytes:
            return
        with suppress(OSError):
            self._create_secret()
            self._evict_to_size(self.max_bytes - size)
            if shutil.disk_usage(self.directory).free - size >= MIN_FREE_BYTES:
                with (self.directory / name).open("wb") as file:
                    file.writelines([self._sign(name, content), content])

    def save(self, name: str, value: object) -> None:
        """Pickle `value`, with the user's code, as the entry `name`."""
        with suppress(pickle.PicklingError, TypeError):
            self.write(name, serialize_with_user_code(value))

    def delete_entries(self, prefix: str) -> None:
        """Delete the entries whose names start with `prefix`."""
        with suppress(OSError):
            for path in self.directory.glob(f"{prefix}*"):
                path.unlink()

    def _create_secret(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), (self.directory / SECRET_FILE).open("xb") as file:
            file.write(secrets.token_bytes(SIGNATURE_SIZE))

    def _sign(self, name: str, content: bytes) -> bytes:
        path = self.directory / SECRET_FILE
        status = path.stat()
        context = f"{status.st_ctime_ns} {status.st_ino} {_describe_library_versions()} {name}"
        return hmac.digest(path.read_bytes() + context.encode(), content, "sha256")

    def _evict_to_size(self, max_bytes: int) -> None:
        """Evict fits before configurations and blends, which are small and may have no other source."""
        entries = []
        for entry in os.scandir(self.directory):
            with suppress(FileNotFoundError):  # another process may evict it
                status = entry.stat()
                entries.append((not entry.name.endswith(FIT_SUFFIX), status.st_mtime_ns, status.st_size, entry.name))
        total_bytes = sum(size for _, _, size, _ in entries)
        for _, _, size, name in sorted(entries):
            if total_bytes > max_bytes and name != SECRET_FILE:
                (self.directory / name).unlink(missing_ok=True)
                total_bytes -= size


def format_blend_entry(info: MemberMetadata, suffix: str) -> str:
    """Return the name of an entry that belongs to the stored blend whose metadata is `info`."""
    return compute_digest(info["hash"].encode(), info["created"].encode()) + suffix


@cache
def _describe_library_versions() -> str:
    return " ".join(map(version, PICKLED_LIBRARIES))
