"""Keys of two parts: a digest of what training depends on, and one that also covers the test rows."""

SEPARATOR = "-"


def join_key(training_key: str, test_key: str) -> str:
    """Return the key with those two parts."""
    return f"{training_key}{SEPARATOR}{test_key}"


def get_training_key(key: object) -> str:
    """Return the part of `key` that the fitted models depend on; all of it, if it has only one part."""
    return str(key).partition(SEPARATOR)[0]
