"""Packing the installed blendr as a wheel, without build tools or a network."""

import base64
import hashlib
import io
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from blendr.training.starters import STARTER_PIPELINES_DIRECTORY

PACKAGE_DIRECTORY = Path(__file__).parents[1]
WHEEL_METADATA = b"Wheel-Version: 1.0\nGenerator: blendr\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel() -> tuple[str, bytes]:
    """Return the file name and the content of a wheel of the code that is running."""
    installed = distribution("blendr")
    stem = f"blendr-{installed.version}"
    files = _read_tree(PACKAGE_DIRECTORY, "blendr") | _read_tree(STARTER_PIPELINES_DIRECTORY, "blendr/pipelines")
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if (text := installed.read_text(name)) is not None:
            files[f"{stem}.dist-info/{name}"] = text.encode()
    files[f"{stem}.dist-info/WHEEL"] = WHEEL_METADATA
    record_name = f"{stem}.dist-info/RECORD"
    record_lines = [f"{name},sha256={_encode_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[record_name] = "".join([*record_lines, f"{record_name},,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def _read_tree(directory: Path, prefix: str) -> dict[str, bytes]:
    paths = (path for path in sorted(directory.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    return {f"{prefix}/{path.relative_to(directory).as_posix()}": path.read_bytes() for path in paths}


def _encode_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
