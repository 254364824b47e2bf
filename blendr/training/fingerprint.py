"""A hash that changes when a model, a feature function or anything they use changes, and at no other time."""

import copyreg
import dis
import hashlib
import os
import sys
import types
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from blendr.errors import InputError
from blendr.execution.serialization import is_user_file, is_user_module

SCALAR_TYPES = (type(None), bool, int, float, complex, bytes, range, type(...))
TABLE_SUFFIXES = (".csv", ".tsv", ".gz", ".zip", ".parquet", ".pq", ".feather", ".xlsx", ".npy", ".npz")
CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth", ".safetensors")
GENERATED_ATTRIBUTES = {
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__slotnames__",
    "_abc_impl",
}


def compute_fingerprint(*values: object) -> str:
    """Return a digest of `values` that is equal in every process."""
    return ObjectHasher().compute_digest(values)


class ObjectHasher:
    """Hashes an object graph. A pickle would differ between processes, and refer to a function only by name."""

    def __init__(self) -> None:
        self._ancestor_ids: list[int] = []  # of the objects being hashed, to detect cycles

    def compute_digest(self, value: object) -> str:
        """Return the digest of `value` and of everything that it references."""
        if id(value) in self._ancestor_ids:
            return f"cycle {self._ancestor_ids[::-1].index(id(value))}"
        self._ancestor_ids.append(id(value))
        hasher = hashlib.sha256(type(value).__name__.encode())
        for chunk in self._iterate_chunks(value):
            hasher.update(chunk + b"\0")
        self._ancestor_ids.pop()
        return hasher.hexdigest()[:32]

    def _iterate_digests(self, *values: object) -> Iterator[bytes]:
        return (self.compute_digest(value).encode() for value in values)

    def _iterate_chunks(self, value: Any) -> Iterator[bytes]:  # noqa: ANN401 - mypy cannot narrow by `type() in`
        if type(value) in SCALAR_TYPES:
            yield repr(value).encode()
        elif isinstance(value, str | Path):
            yield ascii(str(value)).encode()
            has_data_suffix = str(value).lower().endswith(TABLE_SUFFIXES + CHECKPOINT_SUFFIXES)
            if has_data_suffix and os.path.isfile(value):  # the code may read it
                with open(value, "rb") as file:
                    yield hashlib.file_digest(file, "sha256").digest()
        elif type(value) in (list, tuple):
            yield from self._iterate_digests(*value)
        elif type(value) in (set, frozenset):
            yield from sorted(self._iterate_digests(*value))
        elif type(value) in (dict, types.MappingProxyType):
            yield from self._iterate_digests(*value.items())
        elif isinstance(value, np.ndarray):
            has_objects = value.dtype == object
            yield from self._iterate_digests(value.shape, value.tolist() if has_objects else str(value.dtype))
            yield b"" if has_objects else value.tobytes()
        elif isinstance(value, pd.DataFrame | pd.Series):
            yield from _iterate_frame_chunks(pd.DataFrame(value))
        else:
            yield from self._iterate_digests(*_list_components(value))


def _iterate_frame_chunks(frame: pd.DataFrame) -> Iterator[bytes]:
    # The repr of a categorical dtype abbreviates its categories, whose order a step may use.
    categories = [list(dtype.categories) for dtype in frame.dtypes if isinstance(dtype, pd.CategoricalDtype)]
    yield ascii((frame.dtypes.to_dict(), categories)).encode()
    # pandas would convert every cell of a text column to a Python object; as categories, only the distinct ones.
    frame = frame.astype(
        {name: "category" for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)}
    )
    try:
        row_hashes = pd.util.hash_pandas_object(frame)
    except TypeError:  # unhashable cells, such as a Parquet column of lists
        row_hashes = pd.util.hash_pandas_object(frame.astype(str))
    yield row_hashes.to_numpy().tobytes()


def _list_components(value: object) -> list[object]:
    """Return the values that determine the behavior of code, or the state of any other object."""
    if isinstance(value, types.CodeType):  # without its line numbers, which a new comment would change
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.FunctionType) and (is_user_module(value.__module__) or "<" in value.__qualname__):
        return _list_function_components(value)
    if isinstance(value, type) and is_user_module(value.__module__):
        attributes = {name: attribute for name, attribute in vars(value).items() if not _is_generated_attribute(name)}
        return [value.__name__, value.__bases__, attributes]
    if hasattr(value, "__wrapped__"):  # a decorated function: cached, compiled, or a static method
        return [value.__wrapped__]
    if isinstance(value, type | types.FunctionType):
        return [value.__module__, value.__qualname__]
    if isinstance(value, property):
        return [value.fget]
    return _list_pickled_state(value)


def _is_generated_attribute(name: str) -> bool:
    return name in GENERATED_ATTRIBUTES or "dataclass" in name


def _list_pickled_state(value: object) -> list[object]:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduction = reducer(value) if reducer else value.__reduce_ex__(4)
    except TypeError as error:
        raise InputError(
            f"The model or its features hold a {type(value).__name__}, which cannot be copied to a worker. "
            "Create that object inside the function that uses it."
        ) from error
    if isinstance(reduction, str):
        return [reduction]
    return [list(element) if isinstance(element, Iterator) else element for element in reduction]


def _list_function_components(function: types.FunctionType) -> list[object]:
    """Return its code and the values that it references: its closure, globals, and attributes of the user's modules."""
    code = function.__code__
    referenced = [cell.cell_contents for cell in function.__closure__ or ()]
    if is_user_module(function.__module__):
        referenced += [function.__globals__[name] for name in _list_global_names(code) if name in function.__globals__]
    attribute_names = sorted({name for nested in _iterate_code_objects(code) for name in nested.co_names})
    modules = [value for value in referenced if isinstance(value, types.ModuleType)]
    for module in modules:
        if is_user_module(module.__name__):
            referenced += [vars(module)[name] for name in attribute_names if name in vars(module)]
    source_digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in find_user_imports(code)]
    side_files = _find_side_files(code, referenced)
    return [code, function.__defaults__, function.__kwdefaults__, referenced, source_digests, side_files]


def find_user_imports(code: types.CodeType) -> list[Path]:
    """Return the source files of the user's modules and packages that `code` imports in its body."""
    packages = {module_name.partition(".")[0] for module_name in _find_operands(code, "IMPORT_NAME")}
    paths: list[Path] = []
    for package in sorted(packages - {"", "blendr", *sys.stdlib_module_names}):
        spec = PathFinder.find_spec(package)
        if spec is None:
            continue
        for location in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
            if is_user_file(location):
                paths += sorted(location.rglob("*.py")) if location.is_dir() else [location]
    return paths


def _find_side_files(code: types.CodeType, referenced: list[object]) -> list[Path]:
    """Return the table files that `code` can name as `DIRECTORY / "table.csv"`."""
    constants = [*referenced, *(constant for nested in _iterate_code_objects(code) for constant in nested.co_consts)]
    locations = [str(constant) for constant in constants if isinstance(constant, str | Path)]
    file_names = [location.lstrip("/") for location in locations if location.lower().endswith(TABLE_SUFFIXES)]
    return [Path(base, name) for name in file_names for base in locations if os.path.isfile(Path(base, name))]


def _iterate_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_code_objects(constant)


def _find_operands(code: types.CodeType, *operation_names: str) -> set[str]:
    """Return the names that the given bytecode operations refer to, in `code` and the code nested in it."""
    return {
        instruction.argval
        for nested in _iterate_code_objects(code)
        for instruction in dis.get_instructions(nested)
        if instruction.opname in operation_names
    }


def _list_global_names(code: types.CodeType) -> list[str]:
    return sorted(_find_operands(code, "LOAD_GLOBAL", "LOAD_NAME"))
