"""The base class of models and feature steps, each of which prints as its constructor call."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(repr=False, eq=False)
class Parameterized:
    """An immutable configuration, whose dataclass fields are its parameters."""

    @property
    def params(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if repr(value) != repr(field.default)}

    def with_params(self, **changes: object) -> Self:
        """Return a copy with the parameters in `changes` replaced."""
        return type(self)(**self.params | changes)

    def __repr__(self) -> str:
        """Return the constructor call, under the name that the class's package exports."""
        package = ".".join(type(self).__module__.split(".")[:2])
        return f"{package}.{type(self).__name__}({format_arguments(self.params)})"


def format_arguments(arguments: Mapping[str, object]) -> str:
    """Return `arguments` as keyword arguments in Python source."""
    return ", ".join(f"{name}={format_value(value)}" for name, value in arguments.items())


def format_value(value: object) -> str:
    """Return `repr(value)` on one line, with a function as its name and an array as its row count."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    if shape := getattr(value, "shape", ()):
        return f"<{shape[0]:,} rows>"
    return getattr(value, "__name__", None) or " ".join(repr(value).split())
