"""The policy of `grow`: within a time budget, screen each candidate on one or two folds, and finish those that help."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from blendr.errors import BlendrError
from blendr.pool.pool import Pool
from blendr.search.portfolio import is_large
from blendr.search.reference_blend import Gain, ReferenceBlend, compute_screening_weights
from blendr.search.sampler import MODEL_ACTION, SEED_ACTION, STACK_ACTION, CandidateSampler, Proposal
from blendr.store import Store
from blendr.training.progress import print_status
from blendr.training.scheduler import TaskState, TrainingScheduler
from blendr.training.trainer import Trainer

MIN_SCREENING_ROW_COUNT = 2000  # with fewer validation rows in one fold, two folds screen a candidate
MAX_ESTIMATED_FRACTION = 0.35  # of the budget, for a candidate to start
MAX_BUDGET_FRACTION = 0.5  # after which its screening fit is stopped
SAFETY_FACTOR = 1.15  # on the estimated time of a candidate that has not started
MIN_SUBSAMPLE_ROW_COUNT = 2000
# Of the gain that passes screening. A small table measures it noisily, so there a safe choice need only do no harm.
MIN_Z_SCORE = 0.3
MIN_SAFE_CHOICE_Z_SCORE = -1.5
MIN_RATE_FRACTION = 0.25  # of the search's recent gain per second, which the remaining fits of a candidate must reach
FINAL_BLEND_COST = 9  # as a multiple of the reference blend's time, plus one second
REFERENCE_UPDATE_INTERVAL = 20  # as a multiple of the reference blend's time, which competes with the workers
MAX_CONSECUTIVE_FAILURES = 8


@dataclass(eq=False, kw_only=True)
class Candidate(TaskState):
    """A proposal in training. `gain` is None until it has passed screening."""

    proposal: Proposal
    gain: Gain | None = None

    @property
    def fit_seconds(self) -> float:
        """The median duration of the finished fits, or the proposal's estimate if there are none."""
        return float(np.median([result.seconds for result in self.results.values()] or [self.proposal.fit_seconds]))

    @property
    def spent_seconds(self) -> float:
        """The total duration of the finished fits."""
        return sum(result.seconds for result in self.results.values())

    @property
    def timed_out(self) -> bool:
        """Whether a time limit stopped any fit."""
        return any(result.timed_out for result in self.results.values())


class SearchRunner:
    """Trains and stores candidates until a deadline. It starts only those that it expects to finish.

    Only the screening folds decide what is kept or tried next, so the other folds can still evaluate the result.

    Parameters
    ----------
    trainer : Trainer
    store : Store
    sampler : CandidateSampler
    build_pool : callable
        Returns the pool of the current members, or None if there are none.
    deadline : float
        On the clock of `time.monotonic`.
    """

    def __init__(
        self,
        trainer: Trainer,
        store: Store,
        sampler: CandidateSampler,
        build_pool: Callable[[], Pool | None],
        deadline: float,
    ) -> None:
        self.trainer = trainer
        self.store = store
        self.sampler = sampler
        self.build_pool = build_pool
        self.deadline = deadline
        self.budget_seconds = deadline - time.monotonic()
        self.validation_indices = [indices for _, indices in trainer.competition.training_folds]
        self.screening_folds = choose_screening_folds([len(indices) for indices in self.validation_indices])
        self.candidates: list[Candidate] = []
        self.added_names: list[str] = []
        self.tried_count = 0
        self._scheduler: TrainingScheduler[Candidate] = TrainingScheduler(trainer.executor)
        self._seconds_by_key = {
            info.get("key"): info.get("seconds", 0) for info in store.read_all_metadata()[0].values()
        }
        self._failure_count = 0
        self._max_rows: int | None = None  # set by a timeout, for candidates of at least `_timeout_cost`
        self._timeout_cost = math.inf
        self._reference: ReferenceBlend | None = None
        self._reference_time = 0.0
        self._new_member_count = 0  # stored since the reference blend was fitted

    @property
    def _reserve_seconds(self) -> float:
        """The estimated time of the final blend."""
        reserve_seconds = 1.0
        if self._reference is not None:
            growth = 1 + self._new_member_count / self._reference.member_count
            reserve_seconds += FINAL_BLEND_COST * self._reference.seconds * growth
        return min(reserve_seconds, self.budget_seconds / 2)

    @property
    def remaining_seconds(self) -> float:
        """The time left for training, excluding a reserve for the final blend."""
        return self.deadline - time.monotonic() - self._reserve_seconds

    def run(self) -> None:
        """Search until the deadline or until no candidate fits the time left, but beyond it until there is a member."""
        try:
            self._update_reference()
            while self._reference is None or self._get_wait_seconds() > 0:
                self._start_candidates()
                if not self._scheduler.pending_count and not self._new_member_count:
                    break
                timeout = None if self._reference is None else max(self._get_wait_seconds(), 0)
                while candidate := self._scheduler.collect(timeout):
                    self._handle_result(candidate)
                    timeout = 0
                if self._is_reference_outdated():
                    self._update_reference()
        finally:
            self._scheduler.abort()

    def _get_wait_seconds(self) -> float:
        """Return the time left, plus half of the reserve if the finished fits of a screened candidate would be lost."""
        has_screened_candidate = any(candidate.gain for candidate in self.candidates)
        return self.remaining_seconds + (self._reserve_seconds / 2 if has_screened_candidate else 0)

    def _is_reference_outdated(self) -> bool:
        if not self._new_member_count:
            return False
        if self._reference is None:
            return True
        is_due = time.monotonic() - self._reference_time > REFERENCE_UPDATE_INTERVAL * self._reference.seconds
        return self.remaining_seconds > 0 and (is_due or not self._scheduler.pending_count)

    def _update_reference(self) -> None:
        pool = self.build_pool()
        if pool is None:
            return
        self._reference = reference = ReferenceBlend(pool)
        self._reference_time = time.monotonic()
        self._new_member_count = 0
        weights = compute_screening_weights(pool, len(self.screening_folds))
        self.sampler.update_members([(self.store.read_metadata(name), weight) for name, weight in weights.items()])
        self._print_progress(f"blend of {len(pool)}: {pool.metric.name} {reference.score:#.6g}", "bold")

    def _start_candidates(self) -> None:
        """Keep one job queued beyond the workers, which would otherwise idle while the next features are computed."""
        while self._scheduler.pending_count <= self.trainer.executor.worker_count:
            proposal = self.sampler.propose_candidate(self._get_max_fit_seconds() if self._can_blend() else math.inf)
            if proposal is None:
                break
            self._start_candidate(proposal)

    def _can_blend(self) -> bool:
        """Return whether there is a member or a candidate. Until then, no time limit applies."""
        return bool(self._reference or self.added_names or self.candidates)

    def _get_max_fit_seconds(self) -> float:
        """Return the longest fit with which a new candidate finishes after all those that have started."""
        free_seconds = self.remaining_seconds - sum(map(self._estimate_remaining_seconds, self.candidates))
        candidate_seconds = min(free_seconds / SAFETY_FACTOR, MAX_ESTIMATED_FRACTION * self.budget_seconds)
        job_count = len(self.validation_indices) + self.trainer.competition.folds.is_time_ordered
        # Even with enough workers, the screening fits precede the others.
        return candidate_seconds / max(job_count / self.trainer.executor.worker_count, 2)

    def _get_concurrency(self, candidate: Candidate) -> int:
        return self.trainer.executor.get_concurrency(candidate.task.resources.memory_bytes)

    def _estimate_remaining_seconds(self, candidate: Candidate) -> float:
        return candidate.fit_seconds * len(candidate.remaining_jobs) / self._get_concurrency(candidate)

    def _start_candidate(self, proposal: Proposal) -> None:
        """Submit the screening jobs of `proposal`, unless an equal member has been tried."""
        config = proposal.config
        # A variation that keeps its parent's model also keeps its `max_rows`.
        may_time_out = proposal.relative_cost >= self._timeout_cost or proposal.action in (MODEL_ACTION, STACK_ACTION)
        if may_time_out and self._max_rows and self._max_rows < (config.model.max_rows or math.inf):
            config = replace(config, model=config.model.with_params(max_rows=self._max_rows))
        try:
            task = self.trainer.create_task(config)
        except BlendrError as error:  # its features cannot be computed
            self._skip_proposal(proposal, error)
            return
        if task.key in self._seconds_by_key:
            self.sampler.record_fit_seconds(proposal, self._seconds_by_key[task.key] / len(task.jobs))
            return
        self._seconds_by_key[task.key] = proposal.fit_seconds * len(task.jobs)
        candidate = Candidate(
            name=f"grow_{config.model.algorithm.lower()}_{task.key[:6]}", task=task, proposal=proposal
        )
        candidate_seconds = min(MAX_BUDGET_FRACTION * self.budget_seconds, self.remaining_seconds)
        if not self._can_blend():
            candidate_seconds = math.inf
        self.candidates.append(candidate)
        max_seconds = candidate_seconds / max(len(task.jobs) / self._get_concurrency(candidate), 2)
        screening_jobs = [job for job in task.jobs if job.fold in self.screening_folds]
        try:
            self._scheduler.submit(candidate, screening_jobs, max_seconds=max_seconds)
        except BlendrError as error:
            self._fail_candidate(candidate, error)

    def _handle_result(self, candidate: Candidate) -> None:
        if candidate.error:
            self._fail_candidate(candidate, candidate.error)
            return
        try:
            has_screening_results = len(candidate.results) == len(self.screening_folds)
            if candidate.gain is None and (has_screening_results or candidate.timed_out):
                self._screen_candidate(candidate)
            if candidate.gain and not candidate.remaining_jobs:
                self._store_candidate(candidate, candidate.gain)
        except BlendrError as error:
            self._fail_candidate(candidate, error)

    def _screen_candidate(self, candidate: Candidate) -> None:
        self.tried_count += 1
        self._failure_count = 0
        self.sampler.record_fit_seconds(candidate.proposal, candidate.fit_seconds)
        if candidate.timed_out:
            self._handle_timeout(candidate)
            return
        gain = self._compute_gain(candidate)
        if gain.z_score <= self._get_min_z_score(candidate.proposal) or self._is_too_costly(candidate, gain):
            self._discard_candidate(candidate)
            self.sampler.mark_finished(candidate.proposal)
        elif self._reference is not None and not self._can_finish(candidate):
            self._discard_candidate(candidate)
        else:
            candidate.gain = gain
            self._scheduler.submit(candidate, candidate.remaining_jobs)

    def _get_min_z_score(self, proposal: Proposal) -> float:
        is_safe_choice = not proposal.is_searched or proposal.action == SEED_ACTION
        return MIN_SAFE_CHOICE_Z_SCORE if is_safe_choice and not is_large(self.trainer.competition) else MIN_Z_SCORE

    def _is_too_costly(self, candidate: Candidate, gain: Gain) -> bool:
        """Return whether other candidates would make better use of the time. Small tables measure gains too noisily."""
        if not (candidate.proposal.is_searched and is_large(self.trainer.competition)):
            return False
        min_rate = MIN_RATE_FRACTION * self.sampler.history.compute_mean_rate()
        return gain.relative_loss_reduction < min_rate * candidate.fit_seconds * len(candidate.remaining_jobs)

    def _can_finish(self, candidate: Candidate) -> bool:
        """Count the remaining fits of the candidates that have passed screening, which run first."""
        screened_candidates = [other for other in self.candidates if other.gain]
        total_seconds = sum(map(self._estimate_remaining_seconds, [*screened_candidates, candidate]))
        return max(total_seconds, candidate.fit_seconds) <= self.remaining_seconds

    def _compute_gain(self, candidate: Candidate) -> Gain:
        if self._reference is None:
            return Gain(0.0, np.inf)
        row_indices = np.concatenate([self.validation_indices[job.fold or 0] for job in candidate.results])
        predictions = np.concatenate([result.validation for result in candidate.results.values()])
        return self._reference.compute_gain(self.trainer.competition.target, row_indices, predictions)

    def _handle_timeout(self, candidate: Candidate) -> None:
        """Discard a fit that is not reproducible. Early in the search, retry on a third of a large table's rows."""
        self._discard_candidate(candidate)
        subsample_row_count = (candidate.task.config.model.max_rows or len(self.trainer.competition.ids)) // 3
        is_early = not candidate.proposal.is_searched and len(self.added_names) < 2
        if is_early and subsample_row_count >= MIN_SUBSAMPLE_ROW_COUNT and self.remaining_seconds > 0:
            self._max_rows = min(subsample_row_count, self._max_rows or subsample_row_count)
            self._timeout_cost = min(self._timeout_cost, candidate.proposal.relative_cost)
            self._start_candidate(candidate.proposal)

    def _store_candidate(self, candidate: Candidate, gain: Gain) -> None:
        proposal = candidate.proposal
        member = self.trainer.assemble_member(candidate.name, candidate.task, candidate.results)
        member.info["searched"] = proposal.is_searched
        self.store.save(member)
        self.candidates.remove(candidate)
        self.sampler.record_fit_seconds(proposal, candidate.fit_seconds)
        self.sampler.record_outcome(proposal, gain.relative_loss_reduction, candidate.spent_seconds)
        self.sampler.mark_finished(proposal)
        self.added_names.append(member.name)
        self._new_member_count += 1
        self._print_progress(
            f"+ {member.name:<30} {member.score:<#10.6g} {candidate.spent_seconds:5.1f} s  {proposal.action}"
        )

    def _discard_candidate(self, candidate: Candidate) -> None:
        self.candidates.remove(candidate)
        self._scheduler.cancel(candidate)
        self.sampler.record_outcome(candidate.proposal, 0.0, candidate.spent_seconds)
        candidate.delete_unused_fits(self.store)

    def _fail_candidate(self, candidate: Candidate, error: BlendrError) -> None:
        self._discard_candidate(candidate)
        self._skip_proposal(candidate.proposal, error)

    def _skip_proposal(self, proposal: Proposal, error: BlendrError) -> None:
        """Continue after one failure; many consecutive ones indicate a cause outside the candidates."""
        self._failure_count += 1
        if self._failure_count >= MAX_CONSECUTIVE_FAILURES or not (self._can_blend() or self.sampler.queued_entries):
            raise error
        self._print_progress(f"skipped {proposal.config!r}: {error}", "yellow")

    def _print_progress(self, text: str, style: str | None = None) -> None:
        elapsed_seconds = self.budget_seconds - (self.deadline - time.monotonic())
        print_status(f"{elapsed_seconds:5.0f} s  {text}", style)


def choose_screening_folds(fold_sizes: list[int]) -> list[int]:
    """Return the indices of the last one or two folds, which under a time split are the nearest to the test rows."""
    fold_count = len(fold_sizes)
    screening_count = 2 if fold_sizes[-1] < MIN_SCREENING_ROW_COUNT and fold_count >= 5 else 1
    return list(range(fold_count - screening_count, fold_count))
