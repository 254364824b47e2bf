"""Distinguishing a directory's unrelated files, which are skipped, from faulty prediction files, which fail."""

import re

from blendr.competition.data_files import FILE_STEM_PATTERNS
from blendr.errors import InputError
from blendr.importing.errors import NoPredictionsError, RowCountError
from blendr.importing.name_parsing import WORD_END, WORD_START, Precedence, SplitName
from blendr.importing.source_files import SourceFile
from blendr.tables.formats import PICKLE_SUFFIXES

_AMBIGUOUS_EXTENSIONS = (".txt", ".jsonl", ".ndjson", ".xlsx")  # more often logs or notes than predictions
_DATA_STEM_PATTERN = (
    rf"{FILE_STEM_PATTERNS['sample']}"
    r"|(?-i:X_(train|test|val|valid)|(train|test)_X)"
    rf"|.*{WORD_START}(features?|feats|embeddings?){WORD_END}.*"
)


def reject_data_file(source: SourceFile) -> None:
    """Raise NoPredictionsError for a discovered file that is named like a feature table or a sample submission.

    Only the name can decide this, because a feature table looks like a wide table of predictions.
    """
    if source.is_explicit or re.search(rf"(?i){WORD_START}(oof|pred)", source.stem):
        return
    if re.fullmatch(_DATA_STEM_PATTERN, source.stem, re.IGNORECASE):
        raise NoPredictionsError(
            f"{source.path} is named like a data file. If it contains predictions, pass its path explicitly."
        )


def is_ignorable_file(source: SourceFile, error: InputError, loaded_splits: set[SplitName]) -> bool:
    """Return whether a file that could not be read is skipped rather than reported as a failure.

    Parameters
    ----------
    source : SourceFile
        The file.
    error : InputError
        The error that reading it raised.
    loaded_splits : set of {"OOF", "test"}
        The splits that the other files of its group provide.
    """
    if source.is_explicit:
        return False
    is_named_as_predictions = source.parsed_stem.precedence <= Precedence.PREDICTION or source.split == "test"
    extension = source.path.suffix.lower()
    if extension in PICKLE_SUFFIXES:
        is_already_converted = source.split in loaded_splits or loaded_splits == {"OOF", "test"}
        return is_already_converted or not is_named_as_predictions
    if isinstance(error, RowCountError) or extension in _AMBIGUOUS_EXTENSIONS:
        return not is_named_as_predictions
    return isinstance(error, NoPredictionsError)
