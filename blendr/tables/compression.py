"""Read the bytes of a text table, decompressing them if needed."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from blendr.errors import InputError, format_truncated_list
from blendr.files import check_expansion

CHUNK_BYTES = 2**22


def _open_only_entry(compressed_file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(compressed_file)
    # macOS adds a hidden metadata file for each file.
    names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise InputError(
            f"it holds {len(names)} files ({format_truncated_list(names)}), where one table is needed; unzip it"
        )
    return archive.open(names[0])


OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_only_entry,
    ".zst": lambda compressed_file: pa.CompressedInputStream(compressed_file, "zstd"),
}


def decompress_file(path: Path) -> pa.Buffer:
    """Return the content in Arrow's memory: its threads can abort the interpreter if they hold a Python object."""
    opener = OPENERS.get(path.suffix.lower())
    if opener is None:
        with pa.memory_map(str(path)) as mapped:
            return mapped.read_buffer()
    with ExitStack() as stack:
        compressed_file = stack.enter_context(pa.OSFile(str(path)))
        try:
            stream = stack.enter_context(opener(compressed_file))
        except InputError as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
        start_offset, output = compressed_file.tell(), pa.BufferOutputStream()
        while chunk := stream.read(CHUNK_BYTES):
            output.write(chunk)
            check_expansion(path, compressed_file.tell() - start_offset, output.tell())
        return output.getvalue()
