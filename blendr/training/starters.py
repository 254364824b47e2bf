"""The location of the pipeline scripts that a new workspace starts with."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The wheel includes them inside the package; a checkout has them beside it.
STARTER_PIPELINES_DIRECTORY = (
    _PACKAGE_DIRECTORY / "pipelines"
    if (_PACKAGE_DIRECTORY / "pipelines").is_dir()
    else _PACKAGE_DIRECTORY.parent / "pipelines"
)
