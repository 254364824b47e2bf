"""Cache keys derived from an object's parameters, so that a new parameter cannot be left out of a key."""

from collections.abc import Mapping


def make_cache_key(owner: object, parameters: Mapping[str, object]) -> tuple[object, ...]:
    """Return a key that is equal only for objects of the same class with equal `parameters`.

    An unhashable parameter, such as an array, is compared by identity.
    """
    return type(owner), tuple((name, _make_hashable(value)) for name, value in parameters.items())


def _make_hashable(value: object) -> object:
    try:
        hash(value)
    except TypeError:
        return type(value), id(value)
    return value
