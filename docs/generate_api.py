"""Write docs/api.md from the docstrings of the public API. Run it as `python docs/generate_api.py`."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType

import docstring_parser

import blendr

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = """# API reference

Generated from the docstrings by `python docs/generate_api.py`. `help()` shows the same text, with type annotations.
"""


def format_signature(name: str, function: object) -> str:
    """Return the call signature without annotations, which the parameter list gives in words."""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def format_docstring(value: object) -> Iterator[str]:
    """Yield the Markdown paragraphs of a numpydoc docstring."""
    docstring = docstring_parser.parse(inspect.getdoc(value) or "", docstring_parser.DocstringStyle.NUMPYDOC)
    if docstring.description:
        yield docstring.description.strip()
    entries = [(f"`{entry.arg_name}`", entry) for entry in docstring.params]
    entries += [("Returns", entry) for entry in docstring.many_returns]
    lines = []
    for label, entry in entries:
        type_name = f" ({entry.type_name})" if entry.type_name else ""
        description = " ".join((entry.description or "").split())
        lines.append(f"- {label}{type_name}: {description}".removesuffix(": "))
    if lines:
        yield "\n".join(lines)


def format_attributes(owner: type) -> Iterator[str]:
    """Yield the paragraphs for the public methods and properties that `owner` itself defines."""
    for name, value in vars(owner).items():
        if name.startswith("_") or not getattr(value, "__doc__", None):
            continue
        if inspect.isfunction(value):
            yield f"#### `{owner.__name__}.{format_signature(name, value)}`"
        elif isinstance(value, property | cached_property):
            yield f"#### `{owner.__name__}.{name}`"
        else:
            continue
        yield from format_docstring(value)


def format_module(module: ModuleType) -> Iterator[str]:
    """Yield the paragraphs for the public functions and classes of `module`."""
    yield f"## `{module.__name__}`"
    for name in dir(module):
        value = getattr(module, name)
        if name.startswith("_") or not (inspect.isfunction(value) or inspect.isclass(value)):
            continue
        yield f"### `{format_signature(name, value) if is_called_by_users(value) else name}`"
        yield from format_docstring(value)
        # Subclasses only implement the hooks that their base class documents.
        if inspect.isclass(value) and not any(is_extension_point(base) for base in value.__mro__[1:]):
            yield from format_attributes(value)


def is_called_by_users(value: object) -> bool:
    """Return False for exceptions, and for result classes, whose constructors take private state."""
    if inspect.isclass(value) and issubclass(value, Exception):
        return False
    return not any(name.startswith("_") for name in inspect.signature(value).parameters)


def is_extension_point(value: type) -> bool:
    """Return whether `value` is a blendr class that other classes extend."""
    return value.__module__.startswith("blendr.") and value.__name__ != "Parameterized"


def render_reference() -> str:
    """Return the whole page."""
    modules = (blendr, blendr.models, blendr.features)
    paragraphs = [paragraph for module in modules for paragraph in format_module(module)]
    return "\n\n".join([HEADER.strip(), *paragraphs]) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
