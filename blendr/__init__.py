"""Blend out-of-fold predictions into a better submission, with a score you can believe."""

import ast
from importlib import import_module
from pathlib import Path

# The stub lists the public names. They load on first use, so that the command line starts without pandas or numba.
_MODULE_BY_NAME = {
    alias.name: str(statement.module)
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("blendr")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'blendr' has no attribute {name!r}")
    if _MODULE_BY_NAME[name] == __name__:
        return import_module(f"{__name__}.{name}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_BY_NAME)
