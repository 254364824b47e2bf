"""Submitting fold jobs and collecting their results, for `train`, `tune` and `grow` alike."""

import shutil
import sys
import zipfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

import numpy as np

from blendr.errors import BlendrError, StoreError
from blendr.execution.base import Executor
from blendr.store import Store
from blendr.store.member import write_npz
from blendr.training.fold_fit import FoldJob, FoldResult, fit_fold
from blendr.training.keys import get_training_key
from blendr.training.refresh import RefreshFunction
from blendr.training.task import TrainingTask

PIPELINE_FIELD = "serialized_pipeline"  # of `FoldResult`; a checkpoint holds no pickle


@dataclass(eq=False, kw_only=True)
class TaskState:
    """The progress of one task. A caller of the scheduler subclasses it to add its own fields.

    Attributes
    ----------
    name : str
        For error messages.
    task : TrainingTask
    checkpoint_directory : Path or None
        Where each finished fit is saved, so that an interrupted task resumes.
    keeps_pipelines : bool
        Whether `results` retain their pickled pipelines, which otherwise go only to the model cache.
    refresh_functions : dict of FoldJob to callable
        If given, they run in place of the fits.
    results : dict of FoldJob to FoldResult
    error : BlendrError or None
        The first failure of a job.
    """

    name: str
    task: TrainingTask
    checkpoint_directory: Path | None = None
    keeps_pipelines: bool = False
    refresh_functions: dict[FoldJob, RefreshFunction] = field(default_factory=dict)
    results: dict[FoldJob, FoldResult] = field(default_factory=dict)
    error: BlendrError | None = None

    @property
    def remaining_jobs(self) -> list[FoldJob]:
        """The task's jobs that have no result."""
        return [job for job in self.task.jobs if job not in self.results]

    def load_checkpoints(self) -> None:
        """Add the results that an earlier run saved."""
        for job in self.task.jobs:
            if path := self._get_checkpoint_path(job):
                with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as arrays:
                    self.results[job] = FoldResult(**{name: arrays[name][()] for name in arrays})

    def save_checkpoint(self, job: FoldJob, result: FoldResult) -> None:
        """Save `result`, if the task has a checkpoint directory."""
        if path := self._get_checkpoint_path(job):
            with suppress(StoreError):  # a full disk is reported once, when the member is saved
                write_npz(path, {name: value for name, value in vars(result).items() if name != PIPELINE_FIELD}, {})

    def get_max_pipeline_bytes(self, job: FoldJob) -> int:
        """Return the size up to which a worker returns the pipeline of `job`, so that the whole task fits the cache."""
        jobs = self.task.predicting_jobs
        if job not in jobs:
            return 0
        return sys.maxsize if self.keeps_pipelines else self.task.model_cache.max_bytes // len(jobs)

    def cache_pipeline(self, job: FoldJob, result: FoldResult) -> None:
        """Write the pipeline in `result`, if there is one, to the model cache."""
        if result.serialized_pipeline is not None:
            self.task.model_cache.write(self.task.format_fit_entry(job), result.serialized_pipeline)
        if not self.keeps_pipelines:
            result.serialized_pipeline = None

    def delete_unused_fits(self, *stores: Store) -> None:
        """Delete the task's entries in the model cache, unless a member of `stores` has the same fitted models."""
        infos = (info for store in stores for info in store.read_all_metadata()[0].values())
        if all(get_training_key(info.get("key")) != self.task.training_key for info in infos):
            self.task.model_cache.delete_entries(self.task.training_key)

    def delete_checkpoints(self) -> None:
        """Delete the checkpoint directory."""
        if self.checkpoint_directory:
            shutil.rmtree(self.checkpoint_directory, ignore_errors=True)

    def _get_checkpoint_path(self, job: FoldJob) -> Path | None:
        if self.checkpoint_directory is None:
            return None
        return self.checkpoint_directory / f"{self.task.key}-{job.fold}-{job.seed}.npz"


StateT = TypeVar("StateT", bound=TaskState)


class TrainingScheduler(Generic[StateT]):
    """Runs fold jobs on an executor, and records each result or failure in its task's state.

    The caller is the policy: it decides which jobs to submit, and what to do with each state that `collect` returns.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._pending: dict[Future[FoldResult], tuple[StateT, FoldJob]] = {}
        self._finished: SimpleQueue[Future[FoldResult]] = SimpleQueue()

    @property
    def pending_count(self) -> int:
        """The number of jobs that are submitted and not yet collected."""
        return len(self._pending)

    def submit(
        self,
        state: StateT,
        jobs: Iterable[FoldJob],
        *,
        max_seconds: float | None = None,
        batch_job_count: int | None = None,
    ) -> None:
        """Queue jobs of a task.

        Parameters
        ----------
        state : TaskState
        jobs : iterable of FoldJob
        max_seconds : float, optional
            The time from the start of a fit after which an iterative model stops training.
        batch_job_count : int, optional
            The number of jobs submitted before the caller waits. If below `worker_count`, each gets more threads.
        """
        task = state.task
        task.config.model.check()
        task.cache_config()
        concurrency = self.executor.get_concurrency(task.resources.memory_bytes)
        thread_count = self.executor.get_thread_count(min(concurrency, batch_job_count or concurrency))
        resources = replace(task.resources, thread_count=thread_count)
        for job in jobs:
            max_pipeline_bytes = state.get_max_pipeline_bytes(job)
            function = partial(fit_fold, task.serialized_spec, job, thread_count, max_seconds, max_pipeline_bytes)
            if job in state.refresh_functions:
                function = partial(state.refresh_functions[job], thread_count)
            future = self.executor.submit(function, task.datasets, resources)
            self._pending[future] = state, job
            future.add_done_callback(partial(self._handle_finished_job, state, job))

    def collect(self, timeout: float | None = None) -> StateT | None:
        """Wait for one job, and return its updated state; or None if no job ends within `timeout` seconds.

        A failure sets `state.error`, and cancels the task's other jobs.
        """
        while self._pending:
            try:
                future = self._finished.get(timeout=timeout)
            except Empty:
                break
            if future in self._pending:  # otherwise it was cancelled
                state, job = self._pending.pop(future)
                try:
                    state.results[job] = future.result()
                except Exception as error:
                    self._record_failure(state, job, error)
                return state
        return None

    def run(self, state: StateT, jobs: Sequence[FoldJob]) -> None:
        """Submit `jobs`, wait for all pending jobs, and raise the error of `state` if it has one."""
        try:
            self.submit(state, jobs, batch_job_count=len(jobs))
            while self.collect():
                if state.error:
                    raise state.error
        finally:
            self.abort()

    def cancel(self, state: StateT) -> None:
        """Discard the pending jobs of one task. Running ones finish, which keeps their workers alive."""
        for future in [future for future, (owner, _) in self._pending.items() if owner is state]:
            del self._pending[future]
            future.cancel()

    def abort(self) -> None:
        """Discard all pending jobs, and interrupt those that are running. Checkpoints remain."""
        self.executor.abort(list(self._pending))
        self._pending.clear()

    def _handle_finished_job(self, state: StateT, job: FoldJob, future: Future[FoldResult]) -> None:
        """Run in the executor's thread, so that a result reaches the disk even while a script is busy."""
        try:
            if not future.cancelled() and future.exception() is None:
                state.cache_pipeline(job, future.result())
                state.save_checkpoint(job, future.result())
        finally:
            self._finished.put(future)

    def _record_failure(self, state: StateT, job: FoldJob, cause: Exception) -> None:
        location = "its refit" if job.fold is None else f"fold {job.fold + 1}"
        error_type = type(cause) if isinstance(cause, BlendrError) else BlendrError
        state.error = error_type(f"{state.name!r} failed in {location}: {cause}")
        state.error.__cause__ = cause
        self.cancel(state)
