"""Whether user code could have read labels or other members, which decides a member's `verified` flag.

The analysis is static and conservative. It detects accidental leaks; it is not a sandbox.
"""

import re
import types
from collections.abc import Sequence

import numpy as np
import pandas as pd

from blendr.execution.serialization import is_user_module
from blendr.training.fingerprint import ObjectHasher, find_user_imports

# Functions and attributes that reach files, databases, the network or arbitrary globals.
INPUT_NAME_PATTERN = re.compile(
    r"(read|load|scan|open|fetch|url)(_\w+|txt|mat|open|lines?|s)?|fromfile|genfromtxt|memmap|connect|sql|"
    r"ParquetFile|ExcelFile|HDFStore|exec|globals|vars|__import__|import_module|run_path|requests|subprocess"
)
WORKSPACE_MODULES = ("blendr.workspace", "blendr.store", "blendr.competition", "blendr.blending")
# Larger constants may be statistics of the labels, or a serialized model.
MAX_CONSTANT_COUNT = 32
MAX_STRING_LENGTH = 4096


def can_access_labels(steps: Sequence[object], model: object) -> bool:
    """Return whether `steps`, or user code in `model`, reach any data other than their arguments."""
    step_inspector, model_inspector = _Inspector(), _Inspector()
    step_inspector.compute_digest(list(steps))
    model_inspector.compute_digest(model)
    return step_inspector.has_external_data or (model_inspector.has_user_code and model_inspector.has_external_data)


def contains_user_code(value: object) -> bool:
    """Return whether `value` reaches a function or class that is defined outside installed libraries."""
    inspector = _Inspector()
    inspector.compute_digest(value)
    return inspector.has_user_code


class _Inspector(ObjectHasher):
    def __init__(self) -> None:
        super().__init__()
        self.has_user_code = False
        self.has_external_data = False

    def compute_digest(self, value: object) -> str:
        if isinstance(value, type | types.FunctionType) and is_user_module(value.__module__):
            self.has_user_code = True
        if _is_external_data(value):
            self.has_external_data = True
            if not isinstance(value, types.CodeType):
                return ""
        return super().compute_digest(value)


def _is_external_data(value: object) -> bool:
    if isinstance(value, types.CodeType):
        return any(map(INPUT_NAME_PATTERN.fullmatch, value.co_names)) or bool(find_user_imports(value))
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType):
        return bool(INPUT_NAME_PATTERN.fullmatch(value.__name__))
    if isinstance(value, str | bytes):
        return len(value) > MAX_STRING_LENGTH
    if isinstance(value, dict | list | tuple | set | frozenset):
        elements = value.values() if isinstance(value, dict) else value
        return sum(isinstance(element, int | float | np.number) for element in elements) > MAX_CONSTANT_COUNT
    if isinstance(value, np.ndarray):
        return value.size > MAX_CONSTANT_COUNT
    if isinstance(value, pd.DataFrame | pd.Series):
        return True
    return any(base.__module__.startswith(WORKSPACE_MODULES) for base in type(value).__mro__)
