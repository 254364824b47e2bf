"""Predicting a reissued test table with a member's cached models, in place of fitting them again."""

import pickle
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from blendr.competition.competition import Competition
from blendr.competition.membership import create_member
from blendr.execution.worker_state import WORKER_STATE
from blendr.models.threads import limit_prediction_threads
from blendr.store import Member
from blendr.training.dataset import Dataset
from blendr.training.fold_fit import FoldJob, FoldResult, WorkerSpec
from blendr.training.keys import get_training_key
from blendr.training.pipeline import FoldPipeline
from blendr.training.task import TrainingTask
from blendr.typing import FloatArray

RefreshFunction = Callable[[int], FoldResult]  # takes the thread count


def create_refresh_functions(
    competition: Competition, task: TrainingTask, stored: Member
) -> dict[FoldJob, RefreshFunction]:
    """Return a refresh function per job, or {} unless `stored` has the task's training key and cached models."""
    if get_training_key(stored.info.get("key")) != task.training_key or competition.test_file is None:
        return {}
    pipelines = {job: task.model_cache.read(task.format_fit_entry(job)) for job in task.predicting_jobs}
    if None in pipelines.values():
        return {}
    oof_by_fold: dict[int | None, FloatArray] = {None: stored.oof[:0]}
    for fold, (_, validation_indices) in enumerate(competition.get_member_folds(task.config.folds)):
        oof_by_fold[fold] = stored.oof[validation_indices]
    return {
        job: partial(_predict_test_rows, task.serialized_spec, pipelines.get(job), oof_by_fold[job.fold])
        for job in task.jobs
    }


def _predict_test_rows(
    serialized_spec: bytes, serialized_pipeline: bytes | None, validation: FloatArray, thread_count: int
) -> FoldResult:
    """Run in a worker. `serialized_pipeline` is None for a fold whose model predicts no test rows."""
    if serialized_pipeline is None:
        return FoldResult(validation, validation[:0], 0.0)
    start_time = time.monotonic()
    spec: WorkerSpec | None = pickle.loads(serialized_spec)
    frames = []
    while spec is not None:
        dataset = cast(Dataset, WORKER_STATE.get_input(spec.dataset_key))
        frames.append(dataset.frame.take(dataset.test_indices).reset_index(drop=True))
        spec = spec.base
    timeline = dataset.timeline and dataset.timeline.select_rows(dataset.test_indices)
    pipeline: FoldPipeline = pickle.loads(serialized_pipeline)
    with limit_prediction_threads(thread_count):
        test = pipeline.predict(frames[0], timeline, frames[1:])
    return FoldResult(validation, test, time.monotonic() - start_time)


def merge_test_predictions(competition: Competition, stored: Member, refreshed: Member) -> Member:
    """Return `stored` with the test predictions and the key of `refreshed`."""
    test_arrays: Mapping[str, FloatArray | None] = {name: refreshed.arrays.get(name) for name in ("test", "fold_test")}
    member = create_member(competition, stored.name, "trained", {**stored.arrays, **test_arrays})
    member.info = stored.info | member.info | {"key": refreshed.info["key"]}
    return member
