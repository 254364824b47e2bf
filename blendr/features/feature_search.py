"""A greedy search for the features that explain a small booster's residuals."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import pandas as pd

from blendr.arrays.threads import map_parallel
from blendr.errors import InputError
from blendr.features.base import FittedStep, FoldStep, GlobalStep
from blendr.features.candidates import Candidate, CandidateGenerator, Source
from blendr.features.chain import apply_fitted_steps
from blendr.features.exact_values import FittedDecimalParts
from blendr.features.fold_data import LabeledFoldData
from blendr.features.residuals import HeldOutGain, Residuals
from blendr.features.target_encoding import TargetEncoding
from blendr.features.timeline import Timeline

MIN_ROW_COUNT = 100
MIN_Z_SCORE = 3.5  # of a few hundred candidates that are noise, about none passes


@dataclass(frozen=True, eq=False)
class FittedFeatureSearch:
    """Applies the selected `steps`."""

    steps: list[FittedStep]

    def transform(self, frame: pd.DataFrame, timeline: Timeline | None = None) -> pd.DataFrame:
        """Return `frame` with the selected features."""
        return apply_fitted_steps(self.steps, frame)


@dataclass(repr=False, eq=False)
class FeatureSearch(FoldStep):
    """Adds the features that explain the most of a small booster's residuals on held-out rows.

    The candidates are digits, arithmetic on pairs of numbers, means of numbers within groups, and the target mean and
    count of single columns, roundings, pairs and triples. Each fold makes its own selection from its training rows.

    Parameters
    ----------
    max_features : int
        The limit on the columns that keys add, and separately on the other candidates. A key adds its count, and a
        mean for each of up to six classes or targets.
    min_gain : float
        The fraction of the squared residuals that a candidate must explain for each column that it adds. A model's
        training time grows with its columns, so this is a limit on the gain per second.
    """

    max_features: int = 24
    min_gain: float = 0.0001

    def fit_transform(self, data: LabeledFoldData) -> tuple[FittedStep, pd.DataFrame]:
        """Select the features, and compute them: cross-fitted where they depend on labels."""
        if self.max_features < 1 or not 0 <= self.min_gain < 1:
            raise InputError(
                "FeatureSearch needs max_features >= 1 and 0 <= min_gain < 1; "
                f"got {self.max_features} and {self.min_gain}."
            )
        residuals = Residuals.from_fold(data) if len(data) >= MIN_ROW_COUNT else None
        if residuals is None or len(residuals.row_indices) < MIN_ROW_COUNT:
            return FittedFeatureSearch([]), data.frame
        importances = residuals.column_importances
        ranked_names = sorted(importances, key=lambda name: -importances[name])
        rows, bounds = data.frame[ranked_names].take(residuals.row_indices), residuals.partition_bounds
        generator = CandidateGenerator(rows.reset_index(drop=True), bounds[bounds < len(rows)].max())

        # The two kinds are selected separately, because a key would absorb the gain of its digits and group means.
        numbers = self._select_greedily(generator.iterate_numbers(), lambda source: [], residuals, column_count=1)
        steps = [source.fit(data.frame) if isinstance(source, GlobalStep) else source for source in numbers]
        column_count = data.labels.reduced_target.shape[1] + 1
        keys = self._select_greedily(generator.iterate_keys(), generator.iterate_extensions, residuals, column_count)
        key_names = {name for key in keys for name in key}
        steps.append(FittedDecimalParts([part for name, part in generator.roundings.items() if name in key_names]))

        expanded = LabeledFoldData(apply_fitted_steps(steps, data.frame), data.labels.target, data.labels.folds)
        encoding, output = TargetEncoding(keys, statistics=["mean", "count"]).fit_transform(expanded)
        return FittedFeatureSearch([*steps, encoding]), output

    def _select_greedily(
        self,
        candidates: Iterable[Candidate[Source]],
        extend_source: Callable[[Source], Iterable[Candidate[Source]]],
        residuals: Residuals,
        column_count: int,
    ) -> list[Source]:
        """Select among `candidates` and the extensions of those selected. Each adds `column_count` columns."""
        remaining = list(candidates)
        selected: list[Source] = []
        while remaining and (len(selected) + 1) * column_count <= self.max_features:
            gains = map_parallel(
                partial(_measure_gain, residuals), remaining, len(remaining) * residuals.gradients.size
            )
            passing = [
                (gain.fraction, candidate)
                for gain, candidate in zip(gains, remaining, strict=True)
                if gain.z_score >= MIN_Z_SCORE and gain.fraction >= self.min_gain * column_count
            ]
            if not passing:
                break
            best, *remaining = (candidate for _, candidate in sorted(passing, key=lambda entry: -entry[0]))
            selected.append(best.source)
            residuals = residuals.subtract_group_means(best.build_grouping())
            remaining += extend_source(best.source)
        return selected


def _measure_gain(residuals: Residuals, candidate: Candidate[Source]) -> HeldOutGain:
    return residuals.measure_gain(candidate.build_grouping())
