"""Input errors whose type decides whether the importer skips a file, retries it or reports a failure."""

from blendr.errors import InputError


class NoPredictionsError(InputError):
    """The file contains other data, such as features, folds or labels."""


class RowCountError(InputError):
    """The file matches neither the train nor the test row count, like a log or a table of feature importances."""


class IncompleteGroupError(InputError):
    """The files of a group do not cover all rows; files of another group may contain the rest."""


class MissingOofError(IncompleteGroupError):
    """The files of a group contain only test predictions."""


class BlendImportError(InputError):
    """The member file is a blend, whose import would count its members twice."""
