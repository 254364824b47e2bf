"""Sending the user's own modules to workers, which may lack them, and reloading them after an edit."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import cloudpickle

_REGISTRY_LOCK = threading.RLock()  # cloudpickle's registry is global, and a Dask worker may have several threads


def is_user_module(name: str | None) -> bool:
    """Return whether the module `name` is a script or a source file outside every installed library."""
    package = (name or "__main__").partition(".")[0]
    if package == "blendr" or package in sys.stdlib_module_names:
        return False
    if package == "__main__" or package not in sys.modules:
        return True
    attributes = getattr(sys.modules[package], "__dict__", {})  # `getattr` on a lazy module would start an import
    location = next(iter(attributes.get("__path__") or []), attributes.get("__file__"))
    return isinstance(location, str) and is_user_file(Path(location))


def is_user_file(path: Path) -> bool:
    """Return whether `path`, a module's file or a package's directory, is outside every installed library."""
    return path.suffix in ("", ".py") and not _is_library_directory(path.parent)


@cache
def _is_library_directory(directory: Path) -> bool:
    if "site-packages" in directory.parts or "dist-packages" in directory.parts:
        return True
    return any(directory.glob("*.dist-info"))


def format_user_frame(error: BaseException) -> str:
    """Return the location of the last traceback frame in the user's code, or "" if there is none."""
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_user_module(frame.f_globals.get("__name__")):
            # cloudpickle preserves a function's `__file__`, but not the file name of its code object.
            file_name = Path(frame.f_globals.get("__file__") or "your code").name
            return f" ({file_name}, line {line_number}, in {frame.f_code.co_name})"
    return ""


def serialize_with_user_code(value: object) -> bytes:
    """Pickle `value`, including by value the functions and classes of the user's modules."""
    candidates = {module for name, module in list(sys.modules.items()) if "." not in name and is_user_module(name)}
    user_modules = [module for module in candidates if sys.modules.get(getattr(module, "__name__", "")) is module]
    with _REGISTRY_LOCK:
        for module in user_modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(value))
        finally:
            for module in user_modules:
                cloudpickle.unregister_pickle_by_value(module)


@contextmanager
def unload_user_modules() -> Iterator[None]:
    """On exit, remove from `sys.modules` the user's single-file modules that the block imported."""
    initial_names = set(sys.modules)
    try:
        yield
    finally:
        for name in sys.modules.keys() - initial_names:
            if "." not in name and is_user_module(name) and "__path__" not in vars(sys.modules[name]):
                del sys.modules[name]


@contextmanager
def prepend_import_path(directory: Path) -> Iterator[None]:
    """Let the block import the modules in `directory` from their source, and unload them on exit."""
    initial_names = set(sys.modules)
    initial_bytecode_setting = sys.dont_write_bytecode
    sys.path.insert(0, str(directory))
    sys.dont_write_bytecode = True  # cached bytecode misses an edit within one second that keeps the file's size
    try:
        yield
    finally:
        sys.path.remove(str(directory))
        sys.dont_write_bytecode = initial_bytecode_setting
        for name in sys.modules.keys() - initial_names:
            if (directory / f"{name}.py").is_file():
                del sys.modules[name]
