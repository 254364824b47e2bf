"""Printing a blend, and the table that compares methods."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from blendr.cli.terminal import format_score, print_json, print_stderr, print_stdout, print_table

if TYPE_CHECKING:
    import pandas as pd

    from blendr.blending import Blend

MAX_WEIGHT_ROWS = 15
BAR_WIDTH = 24


def print_blend(blend: Blend, as_json: bool, extra_fields: Mapping[str, object] | None = None) -> None:
    """Print the weights, growth curve and scores of `blend`, followed by `extra_fields`."""
    extra_fields = extra_fields or {}
    _print_left_out(blend.left_out)
    for finding in blend.findings:
        print_stderr(str(finding), style="yellow")
    if as_json:
        print_json({**blend.to_dict(), **extra_fields})
        return
    _print_weights(blend.weights[blend.weights != 0])
    print_stdout()
    _print_curve(blend.curve, blend.metric)
    print_stdout()
    interval = f"{blend.low:+.2f} to {blend.high:+.2f}"
    fields = {
        "blend": f"{blend.name}: {blend.method}, {blend.size} of {len(blend.weights)} members",
        blend.metric: f"{format_score(blend.score)} cross-fitted ({format_score(blend.fit_score)} in-sample)",
        "best single": f"{format_score(blend.best_single.score)} {blend.best_single.name}",
        "baseline": f"{format_score(blend.baseline)} the best single member, chosen in each fold, with the same rule",
        "gain": f"{blend.gain:+.2f}% of the baseline's error ({interval}): {blend.verdict}",
        "gain on": _describe_gain_rows(blend.oof_gain),
        "enough": f"{blend.enough} (`--size {blend.enough}` is within noise of the best size)",
        "rule": blend.rule,
        **blend.notes,
        **extra_fields,
    }
    print_table((), [(label, value) for label, value in fields.items() if value], left=(0, 1))


def print_method_table(table: pd.DataFrame, metric: str, as_json: bool) -> None:
    """Print the result of `Workspace.blend(method="all")`."""
    _print_left_out(table.attrs["left_out"])
    refused_mask = table["refused"].notna()
    for record in table[refused_mask].to_dict("records"):
        print_stderr(f"Skipped {record['method']}: {record['refused']}")
    records = table[~refused_mask].drop(columns="refused").astype({"size": int}).to_dict("records")
    if as_json:
        print_json(records)
        return
    rows = [
        (record["method"], *_format_scores(record), record["size"], f"{record['seconds']:.2f}") for record in records
    ]
    print_table(("method", metric, "gain", "95% interval", "size", "seconds"), rows)
    print_stdout("\nThe best of many scores is optimistic. The score of `auto` accounts for its own selection.")


def _print_left_out(left_out: dict[str, str]) -> None:
    for name, reason in left_out.items():
        print_stderr(f"Left out {name}: {reason}", style="yellow")


def _print_weights(weights: pd.Series) -> None:
    weights = weights.sort_values(key=abs, ascending=False, kind="stable")
    max_weight = weights.abs().max()
    shown_weights, other_weights = weights[:MAX_WEIGHT_ROWS], weights[MAX_WEIGHT_ROWS:]
    rows = [(name, f"{weight:.4f}", _format_bar(weight, max_weight)) for name, weight in shown_weights.items()]
    if len(other_weights):
        rows.append((f"{len(other_weights)} more", f"{other_weights.sum():.4f}", ""))
    print_table(("member", "weight", ""), rows, left=(0, 2))


def _print_curve(curve: pd.DataFrame, metric: str) -> None:
    max_gain = curve["gain"].abs().max()
    rows = [
        (point["size"], *_format_scores(point), _format_bar(point["gain"], max_gain))
        for point in curve.to_dict("records")
    ]
    print_table(("size", metric, "gain", "95% interval", ""), rows, left=(4,))


def _describe_gain_rows(oof_gain: float | None) -> str:
    if oof_gain is None:
        return "OOF rows; it is lower on test rows if test predictions average several fold models"
    return f"test rows, whose predictions average the fold models ({oof_gain:+.2f}% on OOF rows)"


def _format_scores(record: dict[str, float]) -> tuple[str, str, str]:
    return format_score(record["score"]), f"{record['gain']:+.2f}%", f"{record['low']:+.2f} to {record['high']:+.2f}"


def _format_bar(value: float, max_value: float) -> str:
    if not 0 < max_value < math.inf:
        return ""
    length = round(BAR_WIDTH * min(abs(value) / max_value, 1))
    return ("#" if value > 0 else "-") * length
