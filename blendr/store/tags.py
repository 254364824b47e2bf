"""Members' tags. One JSON file stores them by name, so they change no member file and persist after retraining."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from blendr.errors import InputError, StoreError
from blendr.files import lock_directory, write_atomically

TAGS_FILE = ".tags.json"
TAG_PREFIX = "tag:"  # no member name contains a colon
VALID_TAG = re.compile(r"\w[\w.=+-]*")


def validate_tags(tags: str | Iterable[str]) -> list[str]:
    """Return one tag or several as a list; raise InputError if one is not a single word."""
    tag_list = [tags] if isinstance(tags, str) or not isinstance(tags, Iterable) else list(tags)
    for tag in tag_list:
        if not isinstance(tag, str) or not VALID_TAG.fullmatch(tag):
            raise InputError(f"A tag must be one word of letters, digits and _ . - = +, such as 'gpu'; got {tag!r}.")
    return tag_list


def read_tags(directory: Path) -> dict[str, list[str]]:
    """Return the tags in the store `directory`, by member name."""
    path = directory / TAGS_FILE
    if not path.is_file():
        return {}
    try:
        return {name: validate_tags(tags) for name, tags in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, AttributeError) as error:
        raise StoreError(f"{path} is damaged ({error}). Restore it, or delete it to drop all tags.") from error


def write_tags(directory: Path, tags_by_name: dict[str, list[str]]) -> None:
    """Replace all tags in the store `directory`, which the caller must lock."""
    with write_atomically(directory / TAGS_FILE) as file:
        file.write(json.dumps({name: tags for name, tags in tags_by_name.items() if tags}, indent=1).encode())


def update_tags(directory: Path, names: Iterable[str], tags: Iterable[str], remove: bool = False) -> None:
    """Add validated `tags` to the members `names` in the store `directory`, or remove them if `remove` is set."""
    changed_tags = set(tags)
    if not changed_tags:
        return
    with lock_directory(directory):
        tags_by_name = read_tags(directory)
        for name in names:
            old_tags = set(tags_by_name.get(name, ()))
            tags_by_name[name] = sorted(old_tags - changed_tags if remove else old_tags | changed_tags)
        write_tags(directory, tags_by_name)
