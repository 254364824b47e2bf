"""Load the metric that a workspace's settings name."""

import runpy
from pathlib import Path

from blendr.competition.settings import Settings
from blendr.errors import InputError
from blendr.metrics import CustomMetric, Metric, get_metric


def load_metric(root: Path, settings: Settings) -> Metric:
    """Return a built-in metric by name, or a user's `file.py:function` from the directory `root`."""
    file_name, colon, function_name = settings.metric.rpartition(":")
    if not colon:
        if settings.metric_columns:
            raise InputError(
                f"{settings.metric} reads no columns; got --metric-column {settings.metric_columns[0]}. "
                "To average it over groups, use --metric-group."
            )
        return get_metric(settings.metric, settings.greater_is_better)
    path = root / file_name
    if not path.is_file():
        raise InputError(f"There is no file {path} for the metric. Name it as file.py:function.")
    function = runpy.run_path(str(path)).get(function_name)
    if not callable(function):
        raise InputError(f"{path} has no function {function_name!r}. Name the metric as file.py:function.")
    if settings.greater_is_better is None:
        raise InputError("Your metric needs a direction: --maximize or --minimize (greater_is_better in blendr.toml).")
    return CustomMetric(function, settings.greater_is_better, settings.takes, columns=settings.metric_columns)  # type: ignore[arg-type]
