"""The `oof/` directory."""

import os
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from shutil import copyfileobj

from blendr.errors import StoreError, format_suggestion, format_truncated_list
from blendr.files import lock_directory, write_atomically
from blendr.store.member import (
    MEMBER_SUFFIX,
    Member,
    UnsupportedFormatError,
    read_member,
    read_metadata,
    write_member,
)
from blendr.store.metadata import MemberMetadata
from blendr.store.names import validate_name
from blendr.store.tags import TAG_PREFIX, read_tags, write_tags

PINNED_DIRECTORY = ".kept"  # replaced members that a blend still pins, by content hash


def _normalize_name(name: str) -> str:
    """Return `name` in the form that Windows and macOS compare."""
    return unicodedata.normalize("NFC", name).casefold()


def check_replaceable(name: str, stored_info: MemberMetadata, kind: str, content_hash: str | None) -> None:
    """Raise StoreError if a new member of `kind` would destroy a stored one that blendr cannot create again."""
    stored_kind = stored_info["kind"]
    if (stored_kind == "blend") != (kind == "blend"):
        description = "blend" if stored_kind == "blend" else "member"
        raise StoreError(f"{name!r} is already the name of a {description}. Choose another name, or remove it.")
    if stored_info["hash"] == content_hash:
        return
    if kind == "trained" and stored_kind != "trained":
        raise StoreError(
            f"{name!r} is the name of an {stored_kind} member, which training would overwrite. "
            f"Train under another name, or run `blendr remove {name}` first."
        )
    if stored_kind == "imported":
        raise StoreError(f"{name!r} was imported with other values. Choose another name, or use --force.")


class Store:
    """A directory with one file per member or blend. Writers hold its lock; readers need none."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __contains__(self, name: str) -> bool:
        return name in self.list_names()

    def list_names(self) -> list[str]:
        """Return the sorted names of all members and blends."""
        file_names = os.listdir(self.directory) if self.directory.is_dir() else []  # much faster than a glob
        member_file_names = [name for name in file_names if name.endswith(MEMBER_SUFFIX) and not name.startswith(".")]
        return sorted(name.removesuffix(MEMBER_SUFFIX) for name in member_file_names)

    def match_names(self, pattern: str) -> list[str]:
        """Return the names that match `pattern`, a glob or `tag:TAG`; raise StoreError if there are none."""
        names = self.list_names()
        if pattern.startswith(TAG_PREFIX):
            tags = read_tags(self.directory)
            labels = [(TAG_PREFIX + tag, name) for name in names for tag in tags.get(name, ())]
        else:
            labels = [(name, name) for name in names]
        matches = sorted({name for label, name in labels if fnmatchcase(label, pattern)})
        if not matches:
            suggestion = format_suggestion(pattern, sorted({label for label, _ in labels}))
            raise StoreError(f"No member in {self.directory} matches {pattern!r}. {suggestion}")
        return matches

    def select_names(self, patterns: Iterable[str]) -> list[str]:
        """Return each name that matches any of `patterns`, once; each pattern must match."""
        return list(dict.fromkeys(name for pattern in patterns for name in self.match_names(pattern)))

    def get_path(self, name: str) -> Path:
        """Return the path of an existing member; raise StoreError if there is none."""
        names = self.list_names()
        if name not in names:
            raise StoreError(f"There is no member {name!r} in {self.directory}. {format_suggestion(name, names)}")
        return self._build_path(name)

    def read_metadata(self, name: str) -> MemberMetadata:
        """Return a member's metadata, including its `name`."""
        return read_metadata(self.get_path(name)) | {"name": name}

    def read_pinned_metadata(self, content_hash: str) -> MemberMetadata | None:
        """Return the metadata of a replaced version that is still pinned, or None if there is no such copy."""
        path = self._build_pinned_path(content_hash)
        return read_metadata(path) if path.is_file() else None

    def read_all_metadata(self) -> tuple[dict[str, MemberMetadata], dict[str, StoreError]]:
        """Return the metadata of each readable member, and the error of each other member, both by name."""
        infos: dict[str, MemberMetadata] = {}
        errors = {}
        for name in self.list_names():
            try:
                infos[name] = read_metadata(self._build_path(name)) | {"name": name}
            except StoreError as error:
                errors[name] = error
        return infos, errors

    def load(self, name: str, array_names: Collection[str] | None = None, content_hash: str | None = None) -> Member:
        """Read a member.

        Parameters
        ----------
        name : str
            The member's name.
        array_names : collection of str, optional
            The arrays to read. By default, all.
        content_hash : str, optional
            The version to read, which may be a pinned copy. By default, the current version.
        """
        if content_hash is None:
            return read_member(self.get_path(name), name, array_names)
        for path in (self._build_pinned_path(content_hash), self._build_path(name)):
            if path.is_file():
                member = read_member(path, name, array_names)
                if member.info["hash"] == content_hash:
                    return member
        raise StoreError(f"The member {name!r} has been changed or removed in {self.directory}. Blend again.")

    def save(self, member: Member, force: bool = False) -> None:
        """Write `member` atomically. `force` skips `check_replaceable`; a pinned old version is always kept."""
        name = validate_name(member.name)
        with lock_directory(self.directory):
            for stored_name in self.list_names():
                if stored_name != name and _normalize_name(stored_name) == _normalize_name(name):
                    raise StoreError(
                        f"{name!r} and the stored {stored_name!r} differ only in letter case. Choose another name."
                    )
            old_info = self._try_read_metadata(name)
            if old_info is not None and not force:
                check_replaceable(name, old_info, member.info["kind"], member.info["hash"])
            if old_info is not None and old_info["hash"] != member.info["hash"]:
                is_pinned_by_new_version = member.info.get("pins", {}).get(name) == old_info["hash"]
                if is_pinned_by_new_version or self._find_pinning_blends(name, old_info["hash"]):
                    self._copy_to_pinned(name, old_info["hash"])
            write_member(self._build_path(name), member)
            if old_info is not None and "pins" in old_info:
                self._delete_unpinned_copies()

    def remove(self, names: Collection[str], force: bool = False) -> None:
        """Delete all of `names`, or none. If another member pins one, `force` is required and a copy is kept."""
        with lock_directory(self.directory):
            paths = {name: self.get_path(name) for name in names}
            infos = {name: info for name in names if (info := self._try_read_metadata(name))}
            pinning_names: dict[tuple[str, str], list[str]] = {}
            for other_name, other_info in self.read_all_metadata()[0].items():
                for pin in other_info.get("pins", {}).items():
                    pinning_names.setdefault(pin, []).append(other_name)
            pinned_names = [name for name, info in infos.items() if (name, info["hash"]) in pinning_names]
            dependents_by_name = {
                name: set(pinning_names[name, infos[name]["hash"]]) - paths.keys() for name in pinned_names
            }
            for name, other_names in dependents_by_name.items():
                if other_names and not force:
                    raise StoreError(
                        f"{name!r} is part of {format_truncated_list(sorted(other_names))}. "
                        "Remove that first, or use --force."
                    )
            if any(dependents_by_name.values()):  # a copy that is kept may itself pin others of `names`
                for name in pinned_names:
                    self._copy_to_pinned(name, infos[name]["hash"])
            tags = read_tags(self.directory)
            # Newest first, so that an interruption leaves no blend without its members.
            for name in sorted(paths, key=lambda name: infos.get(name, {}).get("created", ""), reverse=True):
                paths[name].unlink()
            if tags.keys() & paths.keys():
                write_tags(self.directory, {name: tags[name] for name in tags if name not in paths})
            self._delete_unpinned_copies()

    def _build_path(self, name: str) -> Path:
        return self.directory / f"{name}{MEMBER_SUFFIX}"

    def _build_pinned_path(self, content_hash: str) -> Path:
        return self.directory / PINNED_DIRECTORY / f"{content_hash}{MEMBER_SUFFIX}"

    def _try_read_metadata(self, name: str) -> MemberMetadata | None:
        """Return the stored metadata, or None if the file is missing or corrupt."""
        try:
            return read_metadata(self._build_path(name))
        except UnsupportedFormatError:
            raise
        except StoreError:
            return None

    def _find_pinning_blends(self, name: str, content_hash: str) -> list[str]:
        infos, _ = self.read_all_metadata()
        return [blend_name for blend_name, info in infos.items() if info.get("pins", {}).get(name) == content_hash]

    def _copy_to_pinned(self, name: str, content_hash: str) -> None:
        pinned_path = self._build_pinned_path(content_hash)
        with (
            lock_directory(pinned_path.parent),
            self._build_path(name).open("rb") as source,
            write_atomically(pinned_path) as destination,
        ):
            copyfileobj(source, destination)

    def _delete_unpinned_copies(self) -> None:
        """Delete the copies that no blend pins, unless a file that might pin them is unreadable."""
        copy_paths = (self.directory / PINNED_DIRECTORY).glob(f"*{MEMBER_SUFFIX}")
        unpinned_paths = {path.name.removesuffix(MEMBER_SUFFIX): path for path in copy_paths}
        if not unpinned_paths:
            return
        infos, errors = self.read_all_metadata()
        if errors:
            return
        pending_infos = list(infos.values())
        with suppress(StoreError):
            while pending_infos:
                for content_hash in pending_infos.pop().get("pins", {}).values():
                    if content_hash in unpinned_paths:  # the copy may be a blend, with pins of its own
                        pending_infos.append(read_metadata(unpinned_paths.pop(content_hash)))
            for path in unpinned_paths.values():
                path.unlink()
