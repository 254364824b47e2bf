"""`Workspace.advise`: collecting the evidence about the ledger's submissions, and selecting two of them."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_train_conflict
from blendr.store import Store
from blendr.submissions.final_pair import Evidence, select_pair
from blendr.submissions.ledger import Ledger, LedgerEntry
from blendr.submissions.reading import read_decisions
from blendr.submissions.similarity import compute_distances, convert_to_covariance, estimate_noise_scale
from blendr.submissions.validation import validate_submission
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray

DEFAULT_PUBLIC_FRACTION = 0.2
TOP_SUBMISSION_COUNT = 15  # the candidates are this many by CV score, and this many by leaderboard score
REFERENCE_MEMBER_COUNT = 5
MIN_CORRELATION_COUNT = 3


@dataclass
class Advice:
    """The two submissions to select for the private leaderboard.

    Attributes
    ----------
    pair : list of int
        Their numbers in the ledger, the one with the better expected score first. Empty if the evidence is
        insufficient; `summary` then says why.
    expected_gaps : dict of int to float
        Each candidate's expected private score gap to the best candidate, keyed by submission number.
    correlation : float
        The rank correlation of CV and leaderboard scores; NaN with fewer than three submissions that have both.
    summary : list of str
        The advice as sentences, for display.
    """

    pair: list[int] = field(default_factory=list)
    expected_gaps: dict[int, float] = field(default_factory=dict)
    correlation: float = math.nan
    summary: list[str] = field(default_factory=list)


def advise_submissions(competition: Competition, store: Store) -> Advice:
    """Select the two submissions in the ledger with the best expected private score."""
    ledger = Ledger(competition.root)
    entries = {entry["number"]: entry for entry in ledger.read_entries()}
    scores = _build_score_table(competition, entries)
    advice = Advice()
    complete_scores = scores.dropna()
    if len(complete_scores) >= MIN_CORRELATION_COUNT and complete_scores.nunique().min() > 1:
        advice.correlation = float(complete_scores["cv"].corr(complete_scores["public"], method="spearman"))
        advice.summary.append(
            f"CV and the leaderboard have a rank correlation of {advice.correlation:.2f} "
            f"over {len(complete_scores)} submissions."
        )

    top_numbers = {
        number for column in scores for number in scores[column].dropna().nlargest(TOP_SUBMISSION_COUNT).index
    }
    decisions = {number: _read_submission(competition, ledger, entries[number]) for number in sorted(top_numbers)}
    candidates = {number: values for number, values in decisions.items() if values is not None}
    if len(candidates) < 2:
        advice.summary.append("Advice needs two different submissions that have a CV or leaderboard score.")
        return advice
    noise_scale = _measure_noise_scale(competition, store, [entries[number]["name"] for number in candidates])
    if math.isnan(noise_scale):
        advice.summary.append("Advice needs two different members in the store, to measure the noise of a score.")
        return advice

    distances = compute_distances(competition.metric, competition.target.task, list(candidates.values()))
    public_fraction = competition.settings.public_fraction or DEFAULT_PUBLIC_FRACTION
    test_row_count = len(next(iter(candidates.values())))
    decimal_counts = [_count_decimals(score) for score in scores["public"].dropna()]
    numbers = list(candidates)
    evidence = Evidence(
        cv_scores=scores["cv"][numbers].to_numpy(),
        public_scores=scores["public"][numbers].to_numpy(),
        row_covariance=convert_to_covariance(noise_scale * distances),
        cv_row_count=int(competition.folds.oof_mask.sum()),
        public_row_count=public_fraction * test_row_count,
        private_row_count=(1 - public_fraction) * test_row_count,
        public_resolution=10.0 ** -max(decimal_counts, default=0),
    )
    pair, expected_scores = select_pair(evidence)
    advice.pair = [numbers[index] for index in pair]
    advice.expected_gaps = dict(zip(numbers, (expected_scores.max() - expected_scores).tolist(), strict=True))
    first, second = (f"{number} ({entries[number]['name']})" for number in advice.pair)
    advice.summary += [
        f"Select {first} and {second}: the better of their private scores has the best expectation.",
        f"This takes the public leaderboard to be {public_fraction:.0%} of the test rows "
        "(public_fraction in blendr.toml).",
    ]
    return advice


def _count_decimals(score: float) -> int:
    return -int(Decimal(str(score)).as_tuple().exponent)


def _build_score_table(competition: Competition, entries: dict[int, LedgerEntry]) -> pd.DataFrame:
    """Return the `cv` and `public` score of each distinct file, signed so that greater is better, by number."""
    rows: dict[str, dict[str, float]] = {}
    for number, entry in entries.items():
        row = rows.setdefault(entry["sha256"], {"number": number})
        if entry["score"] is not None and entry["metric"] == competition.settings.metric_label:
            row["cv"] = entry["score"]
        if entry["leaderboard"] is not None:  # among identical files, prefer the entry with a leaderboard score
            row |= {"number": number, "public": entry["leaderboard"]}
    table = pd.DataFrame(rows.values(), columns=["number", "cv", "public"]).set_index("number").astype(float)
    return table if competition.metric.greater_is_better else -table


def _read_submission(competition: Competition, ledger: Ledger, entry: LedgerEntry) -> AnyArray | None:
    """Return the submitted decisions, or None if they are not valid for the current test rows."""
    layout, rows = competition.submission_layout, competition.submission_rows
    table = TableFile(Path("submission.csv"), ledger.read_csv(entry))
    if validate_submission(layout, rows, table):
        return None
    return read_decisions(layout, rows, table, competition.target.task.output_count)


def _measure_noise_scale(competition: Competition, store: Store, submitted_names: list[str]) -> float:
    """Apply `estimate_noise_scale` to a few stored members, preferring submitted ones and then the best scores."""
    metric, task = competition.metric, competition.target.task
    infos = [
        info
        for info in store.read_all_metadata()[0].values()
        if not find_train_conflict(competition.provenance, info) and np.isfinite(info["score"] or 0)
    ]
    infos.sort(key=lambda info: (info["name"] not in submitted_names, metric.score_to_error(info["score"] or 0)))
    oofs = [store.load(info["name"], ["oof"]).oof for info in infos[:REFERENCE_MEMBER_COUNT]]
    if len(oofs) < 2:
        return math.nan
    row_indices = np.flatnonzero(np.all([competition.get_scored_mask(oof) for oof in oofs], axis=0))
    rule = metric.get_default_rule(task)
    decisions = [rule(metric.clip_probabilities(task, oof[row_indices].astype(np.float64))) for oof in oofs]
    folds = competition.folds.select_rows(row_indices)
    return estimate_noise_scale(metric, competition.target[row_indices], folds, decisions)
