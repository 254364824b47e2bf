"""A job's input, whose arrays the worker processes of one machine map from one file."""

import ctypes
import mmap
import os
import pickle
import socket
import tempfile
import weakref
from contextlib import suppress

import cloudpickle
import pyarrow as pa

from blendr.execution.base import SupportsNbytes

MIN_SHARED_BYTES = 8_000_000  # a smaller input is cheaper to copy
ALIGNMENT_BYTES = 64  # as Arrow recommends
CAN_SEND_DESCRIPTORS = hasattr(socket, "AF_UNIX")


class SharedInput:
    """`value` without its arrays, and a temporary file with their raw bytes.

    The file has no name, so the system frees it with its last descriptor or mapping, even after a kill. It is in the
    temporary directory because containers limit /dev/shm to 64 MB.

    Attributes
    ----------
    header : bytes
        The pickle that refers to the arrays. Object columns are part of it, so each worker has a copy of those.
    spans : list of slice
        The location of each array in the file.
    nbytes : int
        The memory that a worker needs beyond the mapped file.
    """

    def __init__(self, value: SupportsNbytes) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self.header: bytes = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self._descriptor, self.spans = _write_buffers(buffers)
        weakref.finalize(self, os.close, self._descriptor)
        self.nbytes = max(0, value.nbytes - sum(span.stop - span.start for span in self.spans))

    def send_descriptor(self, connection: socket.socket) -> None:
        """Send the file to the process that calls `receive_shared_input`."""
        socket.send_fds(connection, [b"\0"], [self._descriptor])


def _write_buffers(buffers: list[pickle.PickleBuffer]) -> tuple[int, list[slice]]:
    """Return the descriptor of a new file with `buffers`, and their locations in it."""
    spans = []
    with tempfile.TemporaryFile(prefix="blendr-") as file:
        for buffer in buffers:
            file.write(bytes(-file.tell() % ALIGNMENT_BYTES))
            start = file.tell()
            spans.append(slice(start, start + file.write(buffer.raw())))
        file.write(b"\0")  # an empty file cannot be mapped
        file.flush()
        return os.dup(file.fileno()), spans


def receive_shared_input(connection: socket.socket, header: bytes, spans: list[slice]) -> SupportsNbytes:
    """Return the value of a `SharedInput`. A write to one of its arrays is private to this process."""
    (descriptor,) = socket.recv_fds(connection, 1, 1)[1]
    try:
        content = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
    finally:
        os.close(descriptor)
    value: SupportsNbytes = pickle.loads(header, buffers=[content[span] for span in spans])
    return value


_SHARED_INPUTS: dict[int, SharedInput] = {}  # by the id of a live value


def share_input(value: SupportsNbytes) -> SupportsNbytes:
    """Return the `SharedInput` of `value`, which is written once; or `value`, if each worker is to get a copy."""
    if CAN_SEND_DESCRIPTORS and value.nbytes >= MIN_SHARED_BYTES and id(value) not in _SHARED_INPUTS:
        with suppress(OSError):  # the temporary directory is full
            _SHARED_INPUTS[id(value)] = SharedInput(value)
            weakref.finalize(value, _SHARED_INPUTS.pop, id(value))
        _release_freed_memory()
    return _SHARED_INPUTS.get(id(value), value)


def _release_freed_memory() -> None:
    """Give the workers the memory that this process's allocators have kept from building a large input."""
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # only glibc has this function
        ctypes.CDLL(None).malloc_trim(0)
