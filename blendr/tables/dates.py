"""Parse dates. No other module converts text to timestamps."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from blendr.errors import InputError
from blendr.tables.type_inference import PROBE_ROW_COUNT, all_cells_match, mask_missing, try_cast

MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
CLOCK = r"(?P<clock>[ T,]+\d{1,2}:\d\d.*)?"
NUMERIC_DATE = rf"^(?P<first>\d{{1,4}})(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<third>\d{{1,4}}){CLOCK}$"
NAMED_DATE = rf"(?i)^([a-z]+,? )?(\d\d?[-/. ]+)?({MONTH})[a-z]*[-/., ]+(\d\d?[-/., ]+)?\d{{4}}{CLOCK}$"
SHORT_NAMED_DATE = rf"(?i)^\d\d?[- ]({MONTH})[- ]\d\d{CLOCK}$"
YEAR = r"((?:1[89]|2[01])\d\d)"
QUARTER_FIRST_MONTHS = {"Q1": "01", "Q2": "04", "Q3": "07", "Q4": "10"}
# Months and quarters: (pattern, replacement that gives the period's first day)
PERIOD_FORMATS = [
    (rf"^{YEAR}[-/M](0?[1-9]|1[0-2])$", r"\1-\2-01"),
    (rf"^(0?[1-9]|1[0-2])[-/]{YEAR}$", r"\2-\1-01"),
    (rf"^{YEAR}[- ]?(Q[1-4])$", r"\1-\2-01"),
    (rf"^(Q[1-4])[- /]{YEAR}$", r"\2-\1-01"),
]


class AmbiguousDateError(InputError):
    """Dates that are valid both day first and month first."""


def parse_dates(column: pa.ChunkedArray, source_description: str, day_first: bool | None = None) -> pd.Series | None:
    """Parse `column` as naive timestamps (in UTC if it has zones); return None if some cell is not a date.

    A month or quarter is its first day. `day_first` decides between two valid field orders, as in 01/02/2024.
    """
    if not all_cells_match(mask_missing(column[:PROBE_ROW_COUNT]), r"\d"):
        return None
    column = mask_missing(column)
    if (timestamps := try_cast(column, pa.timestamp("us"), pa.timestamp("us", "UTC"))) is not None:
        return timestamps.cast(pa.timestamp("us")).to_pandas()
    period_format = next((entry for entry in PERIOD_FORMATS if all_cells_match(column, entry[0])), None)
    is_numeric = all_cells_match(column, NUMERIC_DATE)
    if period_format is not None:
        column = pc.replace_substring_regex(column, *period_format)
        for quarter, month in QUARTER_FIRST_MONTHS.items():
            column = pc.replace_substring(column, quarter, month)
    elif not is_numeric and not all_cells_match(column, NAMED_DATE) and not all_cells_match(column, SHORT_NAMED_DATE):
        return None
    codes, unique_texts = pd.factorize(column.to_pandas())
    texts = pd.Series(unique_texts, dtype=object)
    spellings = _reorder_year_first(texts) if is_numeric else [texts]
    candidates = [_parse_timestamps(spelling) for spelling in spellings]
    candidates = [candidate for candidate in candidates if candidate.notna().all()]
    if not candidates:
        return None
    if day_first is None and not candidates[0].equals(candidates[-1]):
        example = texts[candidates[0] != candidates[-1]].iloc[0]
        raise AmbiguousDateError(
            f"{source_description} holds dates such as {example!r}, and none shows whether the day or the month "
            "comes first. Write them as 2024-01-31."
        )
    return candidates[0 if day_first else -1].reindex(codes).reset_index(drop=True)


def convert_to_timestamps(column: pd.Series) -> pd.Series:
    """Convert in-memory dates or ISO 8601 text to UTC timestamps. Other values become NaT."""
    return pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True)


def _reorder_year_first(texts: pd.Series) -> list[pd.Series]:
    """Return each interpretation of `texts` as year-month-day; the day-first one comes first."""
    parts = texts.str.extract(re.compile(NUMERIC_DATE)).fillna("")
    first, second, third, clock = parts["first"], parts["second"], parts["third"], parts["clock"].str.replace(",", "")
    if (first.str.len() == 4).all():
        orders = [(first, second, third)]
    elif (third.str.len() == 4).all():
        orders = (
            [(third, second, first)]
            if (parts["mark"] == ".").all()
            else [(third, second, first), (third, first, second)]
        )
    elif (third.str.len() == 2).all() and (parts["mark"] == "/").all():  # with dots, these may be version numbers
        year = third.map(lambda short: ("19" if short > "68" else "20") + short)
        orders = [(year, second, first), (year, first, second)]
    else:
        orders = []
    return [
        year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + clock
        for year, month, day in orders
        if month.astype(int).max() <= 12
    ]


def _parse_timestamps(texts: pd.Series) -> pd.Series:
    times = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True, dayfirst=False)
    return times.dt.tz_localize(None).astype("datetime64[us]")
