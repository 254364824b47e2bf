"""Member names. A name is also a file name, so it must be valid on every operating system."""

import re

from blendr.errors import InputError

MAX_NAME_BYTES = 120
VALID_NAME = re.compile(r"[\w=+@(][\w=+@(). -]*(?<! )")
WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def validate_name(name: str) -> str:
    """Return `name`, or raise InputError if it is not a valid member name."""
    has_valid_characters = isinstance(name, str) and VALID_NAME.fullmatch(name)
    if not has_valid_characters or len(name.encode()) > MAX_NAME_BYTES or WINDOWS_DEVICE_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a member, because it is not a safe file name on every system. "
            f"Use up to {MAX_NAME_BYTES} letters, digits and _ . - = + @ ( ), as in 'lgbm_deep'."
        )
    return name


def sanitize_name(text: str) -> str:
    """Convert a file name or column name to a valid member name."""
    name = re.sub(r"[^\w=+@(). -]+", "_", text).strip(" .-_)")
    name = name.encode()[: MAX_NAME_BYTES - 1].decode(errors="ignore").strip()
    return f"_{name}" if not name or WINDOWS_DEVICE_NAME.fullmatch(name) else name
