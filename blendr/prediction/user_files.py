"""The files that a user's code imports or reads while it predicts, which a pickle of that code does not contain."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from blendr.execution.serialization import prepend_import_path

MODULE_DIRECTORY = ".modules"

_opened_paths: ContextVar[set[Path] | None] = ContextVar("opened_paths", default=None)


@dataclass(eq=False)
class UserFiles:
    """File contents by relative path: data files as the code names them, and modules under `MODULE_DIRECTORY`."""

    contents: dict[str, bytes] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        return {"contents": self.contents}

    @cached_property
    def _working_directory(self) -> Path:
        """Write the files below a directory that is deep enough to contain paths such as `../data/shops.csv`."""
        self._temporary_directory = TemporaryDirectory(prefix="blendr-")  # deleted with this object
        depth = max(Path(relative_path).parts.count("..") for relative_path in self.contents)
        directory = Path(self._temporary_directory.name, *["workspace"] * depth)
        directory.mkdir(parents=True, exist_ok=True)
        for relative_path, content in self.contents.items():
            path = directory / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return directory

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Run the block in a temporary directory that holds the files, unless there are none."""
        if not self.contents:
            yield
            return
        with chdir(self._working_directory), prepend_import_path(self._working_directory / MODULE_DIRECTORY):
            yield


@contextmanager
def record_opened_paths() -> Iterator[set[Path]]:
    """Yield a set that receives each path that Python opens for reading in the block, as the code spells it."""
    _install_audit_hook()
    paths: set[Path] = set()
    token = _opened_paths.set(paths)
    try:
        yield paths
    finally:
        _opened_paths.reset(token)


@cache  # an audit hook cannot be removed, so there is only one
def _install_audit_hook() -> None:
    def record_event(event: str, arguments: tuple[object, ...]) -> None:
        if event != "open" or (paths := _opened_paths.get()) is None:
            return
        path, _, flags = arguments
        is_write = isinstance(flags, int) and flags & (os.O_WRONLY | os.O_RDWR)
        if isinstance(path, str | bytes | os.PathLike) and not is_write:
            paths.add(Path(os.fsdecode(path)))

    sys.addaudithook(record_event)
