"""The member file format: a zip of `.npy` arrays and `info.json`, which `numpy.load` opens."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blendr.errors import StoreError
from blendr.files import CORRUPT_FILE_ERRORS, open_archive, write_atomically
from blendr.store.metadata import REQUIRED_KEYS, MemberMetadata

if TYPE_CHECKING:
    from blendr.typing import AnyArray, FloatArray

STORE_FORMAT = 1
MEMBER_SUFFIX = ".blendr.npz"  # the double suffix distinguishes a member from a user's own .npz
METADATA_ENTRY = "info.json"


class UnsupportedFormatError(StoreError):
    """The file is intact but has a newer format, so it must be neither replaced nor removed."""


@dataclass
class Member:
    """One model's or blend's stored predictions.

    Attributes
    ----------
    name : str
        The member's name in the store.
    arrays : dict of str to ndarray
        `oof`, and the optional arrays that docs/store.md lists.
    info : MemberMetadata
        The contents of `info.json`.
    """

    name: str
    arrays: dict[str, AnyArray]
    info: MemberMetadata

    @property
    def oof(self) -> FloatArray:
        """Out-of-fold predictions, of shape (train_row_count, output_count); NaN in rows that no fold predicts."""
        return self.arrays["oof"]

    @property
    def test(self) -> FloatArray | None:
        """Test predictions, of shape (test_row_count, output_count), or None."""
        return self.arrays.get("test")

    @property
    def score(self) -> float:
        """The OOF score at the time of storing."""
        return self.info["score"]

    @property
    def feature_importances(self) -> dict[str, float]:
        """Each feature's fraction of the importance, largest first. Empty if the model has no such measure."""
        return self.info.get("feature_importances", {})

    @property
    def fold_rounds(self) -> list[int | None]:
        """The boosting rounds or epochs of each fold's model. Empty if the model is not iterative."""
        return self.info.get("fold_rounds", [])

    def __repr__(self) -> str:
        return f"Member({self.name!r}, {self.info['metric']}={self.score})"


def write_member(path: Path, member: Member) -> None:
    """Write `member` to `path` atomically."""
    metadata_json = json.dumps({"format": STORE_FORMAT, **member.info}, indent=1, default=str)
    write_npz(path, member.arrays, {METADATA_ENTRY: metadata_json})


def write_npz(path: Path, arrays: dict[str, Any], texts: dict[str, str]) -> None:
    """Write an uncompressed `.npz` file atomically, with `texts` as further zip entries."""
    import numpy as np

    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, text in texts.items():
            archive.writestr(name, text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


@contextmanager
def _open_member(path: Path) -> Iterator[tuple[zipfile.ZipFile, MemberMetadata]]:
    try:
        with open_archive(path) as archive:
            info = json.loads(archive.read(METADATA_ENTRY))
            if info["format"] > STORE_FORMAT:
                raise UnsupportedFormatError(
                    f"{path} has store format {info['format']}, newer than this blendr reads. Upgrade blendr."
                )
            if missing_keys := [key for key in REQUIRED_KEYS if key not in info]:
                raise ValueError(f"it has no {missing_keys[0]}")
            if "oof.npy" not in archive.namelist():
                raise ValueError("it has no oof")
            yield archive, info
    except CORRUPT_FILE_ERRORS as error:
        raise StoreError(f"{path} is damaged ({error}). Create that member again, or remove it.") from error


def read_metadata(path: Path) -> MemberMetadata:
    """Read the metadata of the member file at `path`, and none of its arrays."""
    with _open_member(path) as (_, info):
        return info


def read_member(path: Path, name: str, array_names: Collection[str] | None = None) -> Member:
    """Read the member file at `path`, with the arrays in `array_names` (by default, all)."""
    import numpy as np  # slow to import, and `blendr list` reads no array

    with _open_member(path) as (archive, info):
        arrays = {}
        for entry_name in archive.namelist():
            array_name = entry_name.removesuffix(".npy")
            if array_name != entry_name and (array_names is None or array_name in array_names):
                with archive.open(entry_name) as entry:
                    arrays[array_name] = np.lib.format.read_array(entry, allow_pickle=False)
        return Member(name, arrays, info)
