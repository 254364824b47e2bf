"""The report: one page that needs no network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from blendr.data.target import Task
from blendr.evaluation.diversity_tables import DiversityTables
from blendr.evaluation.intervals import describe_gain
from blendr.metrics.base import Metric
from blendr.report import figures

METHOD_COLUMNS = ["method", "score", "gain", "low", "high", "size", "seconds"]


@dataclass
class ReportData:
    """The variables of the template `page.html`."""

    blend: Mapping[str, Any]  # the stored blend's metadata
    targets: list[str]
    task: Task
    metric: Metric
    diversity: DiversityTables
    scores: pd.Series  # by member
    methods: pd.DataFrame  # with `METHOD_COLUMNS`
    compares_methods: bool  # if False, `methods` has only stored blends
    findings: Sequence[object]  # of the audit
    binned: pd.DataFrame  # from `bin_target_by_prediction`
    distributions: pd.DataFrame | None  # from `compute_histograms`
    leaderboard: pd.DataFrame  # the submissions with a recorded score
    advice: list[str]  # sentences on which submissions to select


def render_report(data: ReportData) -> str:
    """Return the report as one self-contained HTML page."""
    diversity, blend = data.diversity, data.blend
    task, curve = data.task, pd.DataFrame(blend["curve"])
    prediction_title = "top probability" if task.kind == "multiclass" else "prediction"
    plot_target = figures.plot_calibration if task.is_classification else figures.plot_residuals
    figure_by_name = {
        "growth": figures.plot_growth(curve, blend["baseline"], data.metric),
        "methods": figures.plot_methods(data.methods),
        "weights": figures.plot_weights(pd.Series(blend["weights"]), pd.DataFrame(blend["fold_weights"])),
        "members": figures.plot_diversity(diversity.members, diversity.split.loss),
        "correlations": figures.plot_correlations(diversity.correlations),
        "truth": plot_target(data.binned),
    }
    if data.distributions is not None:
        figure_by_name["distributions"] = figures.plot_distributions(data.distributions, prediction_title)
    if len(data.leaderboard):
        figure_by_name["leaderboard"] = figures.plot_leaderboard(data.leaderboard)
    html_options = {
        "full_html": False,
        "include_plotlyjs": False,
        "config": {"displayModeBar": False, "responsive": True},
    }
    environment = Environment(loader=PackageLoader("blendr.report", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "num": _make_number_filter("#.6g"),
        "signed": _make_number_filter("+.2f"),
        "fixed": _make_number_filter(".3f"),
    }
    return environment.get_template("page.html").render(
        **vars(data),
        verdict=describe_gain(blend["low"], blend["high"]),
        members=diversity.members.assign(score=data.scores).reset_index().to_dict("records"),
        figures={
            name: Markup(figure.to_html(div_id=f"{name}-figure", **html_options))
            for name, figure in figure_by_name.items()
        },
        plotly=Markup(get_plotlyjs()),
    )


def _make_number_filter(spec: str) -> Callable[[float], str]:
    return lambda value: "-" if pd.isna(value) else format(value, spec).rstrip(".")
