"""Plotly figures. Plotly interprets some HTML tags in labels, so users' names are escaped."""

from collections.abc import Iterable
from html import escape

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.basedatatypes import BaseTraceType

from blendr.metrics.base import Metric

BLUE = "#2563eb"
PALE_BLUE = "rgba(37, 99, 235, 0.14)"
ORANGE = "#d97706"
GRAY = "#6b7280"
DOTTED_LINE = {"color": GRAY, "dash": "dot"}
MAX_WEIGHT_COUNT = 25
MAX_LABEL_COUNT = 45
MAX_NAMED_POINT_COUNT = 12
MAX_LINEAR_AXIS_SIZE = 12
LOG_AXIS_TICKS = (1, 2, 3, 5, 10, 20, 50, 100, 200)


def plot_growth(curve: pd.DataFrame, baseline: float, metric: Metric) -> go.Figure:
    """Plot the gain over the score `baseline` against the number of members."""
    sizes = curve["size"]
    baseline_error = metric.score_to_error(baseline)
    in_sample_errors = curve["fit_score"].map(metric.score_to_error)
    in_sample_gains = 100 * (baseline_error - in_sample_errors) / (abs(baseline_error) or np.nan)
    smallest = curve[curve["enough"]][:1]
    marker = {"size": 16, "symbol": "circle-open", "color": ORANGE, "line": {"width": 2}}
    score_labels = [f"{escape(metric.name)} {score:.6g}" for score in curve["score"]]
    traces = [
        _create_trace(sizes, curve["gain"], "held out", hovertext=score_labels),
        _create_band(sizes, curve["low"], curve["high"], "95% interval"),
        _create_trace(sizes, in_sample_gains, "in-sample, OOF rows", mode="lines", line=DOTTED_LINE),
        _create_trace(
            smallest["size"], smallest["gain"], "smallest within noise of the best", mode="markers", marker=marker
        ),
    ]
    ticks = list(sizes)
    if len(ticks) > MAX_LINEAR_AXIS_SIZE:
        ticks = [size for size in ticks if size in (*LOG_AXIS_TICKS, sizes.max())]
    axis_type = "log" if sizes.max() > MAX_LINEAR_AXIS_SIZE else "linear"
    return _create_figure(traces, "members", "error removed (%)").update_xaxes(type=axis_type, tickvals=ticks)


def plot_weights(weights: pd.Series, fold_weights: pd.DataFrame) -> go.Figure:
    """Plot the largest weights, with their range over the folds."""
    weights = weights[weights != 0].sort_values(key=abs, ascending=False)[:MAX_WEIGHT_COUNT]
    fold_weights = fold_weights.reindex(columns=weights.index, fill_value=0.0)
    title = "weight, and its range over the folds"
    return _plot_bars(weights.index, weights, fold_weights.min(), fold_weights.max(), title)


def plot_methods(methods: pd.DataFrame) -> go.Figure:
    """Plot each method's gain and confidence interval."""
    title = "error removed (%), 95% interval"
    return _plot_bars(methods["method"], methods["gain"], methods["low"], methods["high"], title)


def plot_correlations(correlations: pd.DataFrame) -> go.Figure:
    """Plot a correlation matrix as a heatmap."""
    names = _escape_names(correlations.index)
    values = correlations.to_numpy(np.float32).round(4)
    color_minimum = float(np.quantile(values, 0.05))  # outliers would otherwise take up the whole color scale
    heatmap = go.Heatmap(z=values, x=names, y=names, colorscale="Blues", zmin=color_minimum, zmax=1)
    shows_labels = len(names) <= MAX_LABEL_COUNT
    axis = {"type": "category", "showticklabels": shows_labels, "dtick": 1, "ticks": "", "showgrid": False}
    figure = _create_figure([heatmap], "", "", height=min(260 + 16 * len(names), 760))
    return figure.update_xaxes(**axis).update_yaxes(**axis, autorange="reversed")


def plot_diversity(members: pd.DataFrame, loss_name: str) -> go.Figure:
    """Plot each member's loss against its diversity, from `Diversity.members`."""
    useful_mask = members["worth"] > 0
    groups = ("adds", BLUE, members[useful_mask]), ("adds nothing", GRAY, members[~useful_mask])
    traces = [
        _create_trace(
            group["diversity"], group["loss"], name, color, mode="markers", hovertext=_escape_names(group.index)
        )
        for name, color, group in groups
    ]
    return _create_figure(traces, "diversity: distance from the blend", f"own {loss_name}")


def plot_calibration(bins: pd.DataFrame) -> go.Figure:
    """Plot the reliability curve of `bins`, from `bin_target_by_prediction`."""
    limits = [bins["predicted"].min(), bins["predicted"].max()]
    diagonal = _create_trace(limits, limits, "ideal", mode="lines", line=DOTTED_LINE)
    curve = _create_trace(bins["predicted"], bins["true"], "blend")
    return _create_figure([curve, diagonal], "predicted", "observed share")


def plot_residuals(bins: pd.DataFrame) -> go.Figure:
    """Plot the residuals of `bins`, from `bin_target_by_prediction`."""
    mean = _create_trace(bins["predicted"], bins["true"] - bins["predicted"], "mean")
    band = _create_band(bins["predicted"], bins["low"], bins["high"], "middle 80%")
    return _create_figure([mean, band], "predicted", "truth - predicted")


def plot_distributions(histograms: pd.DataFrame, x_title: str) -> go.Figure:
    """Plot the OOF and test `histograms`, from `compute_histograms`."""
    traces = [
        _create_trace(
            histograms["value"], histograms[column], name, mode="lines", line={"color": color, "shape": "hvh"}
        )
        for column, name, color in (("oof", "OOF", BLUE), ("test", "test", ORANGE))
    ]
    return _create_figure(traces, x_title, "share of rows")


def plot_leaderboard(entries: pd.DataFrame) -> go.Figure:
    """Plot leaderboard against CV scores, labelled by number. A submission with no CV score is a horizontal line."""
    entries = entries.assign(label=_escape_names(entries["number"].astype(str) + " " + entries["name"]))
    scored = entries.dropna(subset="score").sort_values("score")
    scored["position"] = np.resize(["top center", "bottom center"], len(scored))  # neighbors' labels do not overlap
    label_column = "label" if len(scored) <= MAX_NAMED_POINT_COUNT else "number"
    groups = ("select", ORANGE, scored[scored["advised"]]), ("other", BLUE, scored[~scored["advised"]])
    traces = [
        _create_trace(
            group["score"],
            group["leaderboard"],
            name,
            mode="markers+text",
            marker={"color": color, "size": 10},
            text=list(group[label_column].astype(str)),
            hovertext=list(group["label"]),
            textposition=list(group["position"]),
            cliponaxis=False,
        )
        for name, color, group in groups
    ]
    figure = _create_figure(traces, "cross-validation score", "leaderboard score", height=440)
    for entry in entries[entries["score"].isna()].to_dict("records"):
        figure.add_hline(
            entry["leaderboard"],
            line=DOTTED_LINE | {"color": ORANGE if entry["advised"] else GRAY, "width": 1},
            annotation={"text": f"{entry['label']} (no CV score)"},
            annotation_position="top left",
        )
    return figure


def _escape_names(names: Iterable[object]) -> list[str]:
    return [escape(str(name), quote=False) for name in names]


def _create_figure(traces: list[BaseTraceType], x_title: str, y_title: str, height: int = 360) -> go.Figure:
    axis = {"gridcolor": "#eef0f3", "zerolinecolor": "#c5cad3", "automargin": True}
    layout = {
        "template": "none",
        "height": height,
        "margin": {"l": 60, "r": 20, "t": 30, "b": 50},
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1f2937"},
        "xaxis": axis | {"title": escape(x_title)},
        "yaxis": axis | {"title": escape(y_title)},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return go.Figure(traces, layout)


def _create_trace(
    x: Iterable[float], y: Iterable[float], name: str, color: str = BLUE, **properties: object
) -> go.Scatter:
    defaults = {"mode": "lines+markers", "line": {"color": color}}
    return go.Scatter(x=list(x), y=list(y), name=name, **(defaults | properties))


def _create_band(x: pd.Series, low: pd.Series, high: pd.Series, name: str) -> go.Scatter:
    outline = {"x": [*x, *x[::-1]], "y": [*low, *high[::-1]]}
    return go.Scatter(**outline, name=name, fill="toself", fillcolor=PALE_BLUE, mode="none", hoverinfo="skip")


def _plot_bars(names: Iterable[object], values: pd.Series, low: pd.Series, high: pd.Series, x_title: str) -> go.Figure:
    error_bars = {
        "array": list((high - values).clip(0)),
        "arrayminus": list((values - low).clip(0)),
        "color": "#111827",
        "thickness": 1,
    }
    colors = [BLUE if value >= 0 else ORANGE for value in values]
    bars = go.Bar(x=list(values), y=_escape_names(names), orientation="h", marker_color=colors, error_x=error_bars)
    figure = _create_figure([bars], x_title, "", height=110 + 22 * len(values))
    return figure.update_yaxes(type="category", autorange="reversed", dtick=1)
