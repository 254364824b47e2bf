"""The directory of an exported predictor: a manifest, a pickle, the blendr wheel and a requirements file."""

from __future__ import annotations

import gc
import hashlib
import json
import pickle
import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from blendr.errors import InputError, StoreError
from blendr.execution.serialization import serialize_with_user_code
from blendr.files import TEMP_FILE_SUFFIX, lock_directory, write_atomically
from blendr.prediction.versions import PYTHON, collect_versions, describe_version_differences, is_same_python
from blendr.prediction.wheel import build_wheel

if TYPE_CHECKING:
    from blendr.prediction.predictor import BlendPredictor, Predictor

PREDICTOR_FORMAT = 1
FORMAT_KEY = "blendr_predictor_format"
MANIFEST_FILE = "manifest.json"
REQUIREMENTS_FILE = "blendr-requirements.txt"
GENERATED_FILE_PATTERN = re.compile(r"predictor-[0-9a-f]{16}\.pkl|blendr-.+-py3-none-any\.whl")


def validate_export_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is absent, empty, a predictor, or what an interrupted export has left."""
    if not directory.exists() or read_manifest(directory) is not None:
        return

    def is_leftover(name: str) -> bool:
        is_generated = GENERATED_FILE_PATTERN.fullmatch(name) is not None
        return is_generated or name in (REQUIREMENTS_FILE, ".lock") or name.endswith(TEMP_FILE_SUFFIX)

    if not directory.is_dir() or not all(is_leftover(path.name) for path in directory.iterdir()):
        raise InputError(f"{directory} exists and is not a predictor. Choose a new or empty directory.")


def write_predictor(predictor: Predictor | BlendPredictor, directory: Path, **details: object) -> None:
    """Write `predictor` to `directory`, with `details` in its manifest.

    The manifest names the pickle and is replaced last, so an interrupted export leaves the old predictor or none.
    """
    validate_export_directory(directory)
    try:
        content = serialize_with_user_code(predictor)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"Cannot export: {error}. Create that object inside the function that uses it.") from error
    digest = hashlib.sha256(content).hexdigest()
    versions = collect_versions(content)
    wheel_name, wheel_content = build_wheel()
    manifest = {
        FORMAT_KEY: PREDICTOR_FORMAT,
        "created": datetime.now(UTC).isoformat(),
        **details,
        "pickle": f"predictor-{digest[:16]}.pkl",
        "sha256": digest,
        "has_bytecode": b"_make_function" in content,  # cloudpickle's constructor of a function that it copies
        "versions": versions,
        "install": f"pip install --no-index --no-deps {wheel_name}",
    }
    requirements = [f"{name}=={version}\n" for name, version in versions.items() if name not in (PYTHON, "blendr")]
    files = {
        str(manifest["pickle"]): content,
        wheel_name: wheel_content,
        REQUIREMENTS_FILE: "".join(requirements).encode(),
        MANIFEST_FILE: json.dumps(manifest, indent=1).encode(),
    }
    with lock_directory(directory):
        for name, file_content in files.items():
            with write_atomically(directory / name) as file:
                file.write(file_content)
        for path in directory.iterdir():
            if GENERATED_FILE_PATTERN.fullmatch(path.name) and path.name not in files:
                path.unlink()


def load(directory: str | Path) -> Predictor | BlendPredictor:
    """Load an exported predictor. Like any pickle it can run code, so load only one that you trust.

    Parameters
    ----------
    directory : path
        Written by `Workspace.export`, `blendr export` or `Blend.save`.

    Returns
    -------
    Predictor or BlendPredictor
        The latter for `Blend.save`.

    Warns
    -----
    UserWarning
        If the installed libraries have other versions than those of the export.
    """
    directory = Path(directory)
    manifest = read_manifest(directory)
    if manifest is None:
        raise InputError(f"{directory} has no predictor's {MANIFEST_FILE}. Write one with `blendr export --out`.")
    if manifest[FORMAT_KEY] != PREDICTOR_FORMAT:
        raise InputError(f"{directory} has predictor format {manifest[FORMAT_KEY]}. Install the wheel that it holds.")
    content = _read_pickle(directory, manifest)
    differences = describe_version_differences(manifest["versions"])
    advice = f"Install those versions ({REQUIREMENTS_FILE} lists them), or export again in this environment."
    if manifest["has_bytecode"] and not is_same_python(manifest["versions"][PYTHON]):
        raise InputError(f"{directory} holds your code as bytecode, and was exported with {differences}. {advice}")
    try:
        predictor = _unpickle(content)
    except Exception as error:
        cause = f"It was exported with {differences}. {advice}" if differences else "Export it again."
        raise InputError(f"Cannot load {directory} ({type(error).__name__}: {error}). {cause}") from error
    if differences:
        warnings.warn(f"{directory} was exported with {differences}, so predictions may differ. {advice}", stacklevel=2)
    return predictor


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the manifest of the predictor in `directory`, or None if there is none."""
    with suppress(OSError, ValueError):
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        if isinstance(manifest, dict) and FORMAT_KEY in manifest:
            return manifest
    return None


def _unpickle(content: bytes) -> Predictor | BlendPredictor:
    """Pause the garbage collector, which would scan the objects of the imported libraries again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return cast("Predictor | BlendPredictor", pickle.loads(content))
    finally:
        if was_enabled:
            gc.enable()


def _read_pickle(directory: Path, manifest: dict[str, Any]) -> bytes:
    with suppress(OSError, KeyError):
        content: bytes = (directory / manifest["pickle"]).read_bytes()
        if hashlib.sha256(content).hexdigest() == manifest["sha256"]:
            return content
    raise StoreError(f"{directory} is incomplete or damaged. Copy the whole directory, or export it again.")
