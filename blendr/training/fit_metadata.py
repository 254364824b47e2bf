"""The entries of a trained member's metadata that summarize its fitted models."""

from collections.abc import Mapping
from itertools import islice

from blendr.models.summary import average_summaries
from blendr.store.metadata import TrainedMetadata
from blendr.training.fold_fit import FoldJob, FoldResult

MAX_IMPORTANCE_COUNT = 1000  # every command that lists members parses their metadata
IMPORTANCE_DECIMALS = 8


def describe_fits(results: Mapping[FoldJob, FoldResult]) -> TrainedMetadata:
    """Return the mean feature importances and each fold's rounds, as a mean over seeds, where the model has them."""
    metadata = TrainedMetadata()
    summaries = {job: result.summary for job, result in results.items()}

    def get_round_count(fold: int | None) -> int | None:
        return average_summaries([summary for job, summary in summaries.items() if job.fold == fold]).round_count

    if importances := average_summaries(list(summaries.values())).feature_importances:
        largest = islice(importances.items(), MAX_IMPORTANCE_COUNT)
        metadata["feature_importances"] = {name: round(value, IMPORTANCE_DECIMALS) for name, value in largest}
    fold_count = max(job.fold for job in results if job.fold is not None) + 1
    fold_rounds = [get_round_count(fold) for fold in range(fold_count)]
    if any(round_count is not None for round_count in fold_rounds):
        metadata["fold_rounds"] = fold_rounds
    if (refit_rounds := get_round_count(None)) is not None:
        metadata["refit_rounds"] = refit_rounds
    return metadata
