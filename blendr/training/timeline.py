"""The times of a dataset's rows: the train rows, then any extra rows, then the test rows."""

import numpy as np
import pandas as pd

from blendr.competition.competition import Competition
from blendr.features.timeline import TimeColumn, Timeline, convert_times


def build_timeline(competition: Competition, extra: pd.DataFrame | None) -> Timeline | None:
    """Return the timeline of all rows, or None if the competition has no time column."""
    if competition.times is None:
        return None
    name, test = str(competition.settings.time), competition.test_features
    is_date = competition.times.dtype.kind == "M"
    columns = [competition.times]
    if extra is not None:
        columns.append(extra[name])
    if test is not None:
        columns.append(test[name] if name in test.columns else pd.Series(np.nan, test.index))
    times = np.concatenate([convert_times(column, is_date) for column in columns])
    warmup_mask = competition.folds.row_folds == competition.folds.row_folds.min()
    return Timeline(times, float(times[: len(warmup_mask)][warmup_mask].max()))


def describe_time_column(competition: Competition) -> TimeColumn | None:
    """Return what is needed to build the timeline of new rows, or None if the competition has no time column."""
    timeline = build_timeline(competition, None)
    if timeline is None or competition.times is None:
        return None
    return TimeColumn(str(competition.settings.time), competition.times.dtype.kind == "M", timeline.warmup_end)
