"""Options that resolve ambiguities in the imported files."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from blendr.errors import InputError, format_suggestion
from blendr.store.names import validate_name
from blendr.store.tags import validate_tags

SPACES = ("raw", "log", "log1p", "logit")


@dataclass(kw_only=True)
class ImportOptions:
    """The options of `blendr import` and `Workspace.import_`.

    Parameters
    ----------
    name : str, optional
        Name of the member. The files must then contain exactly one member.
    column : str or sequence of str, optional
        The prediction columns, or the class columns in class order. Detected by default.
    id : str, optional
        The id column, if its name differs from the competition's.
    scale, offset : float, optional
        The predictions are multiplied by `scale`, and then `offset` is added.
    space : {"raw", "log", "log1p", "logit"}, optional
        The transform that the files' values have undergone. It is inverted before `scale` and `offset` apply.
    force : bool, default False
        Replace stored members that have the same name and different values.
    tags : str or iterable of str, optional
        Tags to add to the members.
    """

    name: str | None = None
    column: Sequence[str] = ()
    id: str | None = None
    scale: float | None = None
    offset: float | None = None
    space: str | None = None
    force: bool = False
    tags: Iterable[str] = ()

    def __post_init__(self) -> None:
        self.column = [self.column] if isinstance(self.column, str) else [str(name) for name in self.column]
        self.tags = validate_tags(self.tags)
        if self.name is not None:
            validate_name(self.name)
        if self.space not in (None, *SPACES):
            raise InputError(f"Unknown space {self.space!r}. {format_suggestion(str(self.space), SPACES)}")
        if self.scale is not None and (self.scale == 0 or not math.isfinite(self.scale)):
            raise InputError(f"--scale must be finite and nonzero; got {self.scale}.")
        if self.offset is not None and not math.isfinite(self.offset):
            raise InputError(f"--offset must be finite; got {self.offset}.")

    @property
    def specifies_scale(self) -> bool:
        """Whether any of `scale`, `offset` and `space` is set."""
        return (self.scale, self.offset, self.space) != (None, None, None)
