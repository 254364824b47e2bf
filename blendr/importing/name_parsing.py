"""Parsing of file, directory and column names into a model name, a split and a fold."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

SplitName: TypeAlias = Literal["OOF", "test"]


class Precedence(IntEnum):
    """How specific a name's keyword is. Of two names for one split, the lower wins: `test_x` over `sub_x`."""

    EXPLICIT = 0
    VALIDATION = 1
    PREDICTION = 2
    INDIRECT = 3
    UNSPECIFIED = 4


class _Role(NamedTuple):
    split: SplitName | None
    precedence: Precedence


_EXPLICIT_TEST_ROLE = _Role("test", Precedence.EXPLICIT)
_UNSPECIFIED_ROLE = _Role(None, Precedence.UNSPECIFIED)
_PREDICTION_KEYWORDS = r"(y.?)?(preds?|predict|predicted|predictions?|probs?|probas?|probability|probabilities)|y.?hat"
_ROLE_BY_KEYWORD_PATTERN = {
    r"oofs?|out.?of.?folds?": _Role("OOF", Precedence.EXPLICIT),
    r"val|valid|validation": _Role("OOF", Precedence.VALIDATION),
    r"train": _Role("OOF", Precedence.INDIRECT),
    r"tests?": _EXPLICIT_TEST_ROLE,
    r"subs?|subm|submit|submissions?": _Role("test", Precedence.INDIRECT),
    _PREDICTION_KEYWORDS: _Role(None, Precedence.PREDICTION),
    r"df": _UNSPECIFIED_ROLE,
}

# Like `\b`, except that an underscore also separates words.
WORD_START = r"(?<![^\W_])"
WORD_END = r"(?![^\W_])"

_FOLD_PATTERN = rf"{WORD_START}(?:k?fold|split)[_ =-]?(\d+)(?!\.?\d){WORD_END}"
_REPEAT_PATTERN = rf"{WORD_START}(?:rep|repeat|repetition)[_ =-]?(\d+){WORD_END}"
_TIMESTAMP_PATTERN = r"20\d\d-?\d\d-?\d\d(?:[T_ -]?\d\d){0,3}"
_SCORE_OR_TIMESTAMP_PATTERN = rf"(?:(?:cv|lb|auc|rmse|score)[_ =-]?)?(?:\d*\.\d+|{_TIMESTAMP_PATTERN})"
_MAX_DIGIT_COUNT = 9  # keeps a fold number within int32
_SEPARATORS = "_ .-"


@dataclass(frozen=True)
class ParsedName:
    """The parts of a name such as `oof_lgbm_fold3`.

    Attributes
    ----------
    model_name : str
        The name without its keywords, fold and repeat. May be empty.
    split : {"OOF", "test"} or None
        The split that the keywords indicate.
    precedence : Precedence
        The precedence of the deciding keyword.
    fold, repeat : int or None
        The fold number and the repeat number.
    """

    model_name: str
    split: SplitName | None
    precedence: Precedence
    fold: int | None
    repeat: int | None

    @property
    def has_keyword(self) -> bool:
        """Whether the name has a keyword for predictions, such as `oof`, `test` or `pred`."""
        return self.precedence < Precedence.UNSPECIFIED

    @property
    def is_partial(self) -> bool:
        """Whether the name refers to one fold or one repeat."""
        return self.fold is not None or self.repeat is not None


def parse_name(name: str, ignored_words: Iterable[str] = ()) -> ParsedName:
    """Parse a file, directory or column name, after removing `ignored_words` from it."""
    text = name
    for word in ignored_words:
        text = remove_words(re.escape(word), text)
    text = _separate_keywords(text)
    fold, text = _extract_number(_FOLD_PATTERN, text)
    repeat, text = _extract_number(_REPEAT_PATTERN, text)

    roles = []
    for pattern, role in _ROLE_BY_KEYWORD_PATTERN.items():
        remainder = remove_words(pattern, text)
        if remainder != text:
            roles.append(role)
        text = remainder
    split, precedence = _select_role(roles)
    return ParsedName(text.strip(_SEPARATORS), split, precedence, fold, repeat)


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case and separators."""
    return re.sub(r"[\s_-]+", "_", name.casefold()).strip("_")


def remove_scores_and_timestamps(name: str) -> str:
    """Remove the parts of `name` that can differ between a model's OOF file and its test file."""
    return remove_words(_SCORE_OR_TIMESTAMP_PATTERN, name).strip(_SEPARATORS)


def remove_words(pattern: str, text: str) -> str:
    """Remove each whole-word, case-insensitive match of `pattern`, with the separator that follows it."""
    return re.sub(rf"(?i){WORD_START}(?:{pattern}){WORD_END}[_ .-]?", "", text)


def contains_word(pattern: str, text: str) -> bool:
    """Return whether `text` has a whole-word, case-insensitive match of `pattern`."""
    return re.search(rf"(?i){WORD_START}(?:{pattern}){WORD_END}", text) is not None


def _separate_keywords(text: str) -> str:
    """Insert an underscore where only letter case or a digit delimits a keyword: `lgbOOF`, `oof3`."""
    text = re.sub(r"(?<=[a-z\d])(?=OOF|Oof|Pred|Test|Sub|Fold)|(?<=oof|OOF)(?=\d|[A-Z][a-z])", "_", text)
    return re.sub(rf"(?i){WORD_START}(preds?|test|sub|submission)(?=\d)", r"\1_", text)


def _extract_number(pattern: str, text: str) -> tuple[int | None, str]:
    """Return the number that `pattern` captures, and `text` without the matches."""
    match = re.search(pattern, text, re.IGNORECASE)
    number = int(match[1][:_MAX_DIGIT_COUNT]) if match else None
    return number, remove_words(pattern, text)


def _select_role(roles: list[_Role]) -> _Role:
    # `oof_test_x` contains the fold models' test predictions, so `test` overrides `oof`.
    if _EXPLICIT_TEST_ROLE in roles:
        return _EXPLICIT_TEST_ROLE
    # The roles are in the order of _ROLE_BY_KEYWORD_PATTERN, which lists those that have a split first.
    return roles[0] if roles else _UNSPECIFIED_ROLE
