"""Atomic writes, directory locks, and limits on decompression."""

import lzma
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from blendr.errors import InputError, StoreError

TEMP_FILE_SUFFIX = ".blendr-draft"
UNCHECKED_UNPACKED_BYTES = 2**28  # any compressed file may expand to this size
MAX_COMPRESSION_RATIO = 200  # applies above that size; numeric tables have ratios of 2 to 30
# What decompressors and numpy raise on a corrupt file.
CORRUPT_FILE_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    MemoryError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that is synced and renamed to `path` if the block succeeds."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{TEMP_FILE_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise _create_write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the exclusive write lock of `directory`. The operating system releases it if the process is killed."""
    from filelock import FileLock  # slow to import, and readers need no lock

    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".lock").acquire(poll_interval=0.005):
            for name in os.listdir(directory):
                if name.endswith(TEMP_FILE_SUFFIX):  # left by a writer that was killed
                    (directory / name).unlink()
            yield
    except OSError as error:
        raise _create_write_error(directory, error) from error


def _create_write_error(path: Path, error: OSError) -> StoreError:
    return StoreError(
        f"Cannot write {path}: {error.strerror or error}. Nothing was lost. Check the free space and permissions."
    )


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Yield the zip file at `path`; raise InputError if it exceeds the decompression limit."""
    with zipfile.ZipFile(path) as archive:
        check_expansion(path, path.stat().st_size, sum(entry.file_size for entry in archive.infolist()))
        yield archive


def check_archive(path: Path) -> None:
    """Raise InputError if the zip file at `path` exceeds the decompression limit."""
    with open_archive(path):
        pass


def check_expansion(path: Path, compressed_bytes: int, uncompressed_bytes: int) -> None:
    """Raise InputError if `uncompressed_bytes` exceeds the decompression limit."""
    if uncompressed_bytes > max(UNCHECKED_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise InputError(
            f"{path} expands more than {MAX_COMPRESSION_RATIO} times, to over {UNCHECKED_UNPACKED_BYTES >> 20} MB, "
            "which is the limit. If it is a real table, decompress it first."
        )
