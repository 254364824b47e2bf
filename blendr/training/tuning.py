"""The policy of `tune`: a resumable search of a model's parameters, which keeps the trials that blend well."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import optuna
from optuna.trial import TrialState

from blendr.competition.competition import Competition
from blendr.competition.membership import describe_provenance, get_stale_reason
from blendr.errors import InputError
from blendr.store import Member, MemberMetadata, Store
from blendr.store.names import validate_name
from blendr.studies import fail_running_trials, open_journal, suppress_optuna_logging
from blendr.training.config import MemberConfig, format_tuned_names
from blendr.training.fingerprint import compute_fingerprint
from blendr.training.keys import get_training_key
from blendr.training.progress import print_member_status, show_progress_bar
from blendr.training.refresh import create_refresh_functions, merge_test_predictions
from blendr.training.scheduler import TaskState, TrainingScheduler
from blendr.training.task import TrainingTask
from blendr.training.trainer import Trainer

SearchSpace = Callable[[optuna.Trial], dict[str, Any]]

BATCH_SIZE = 4  # concurrent trials; fixed, so that the search does not depend on the worker count


def tune_model(
    trainer: Trainer,
    store: Store,
    name: str,
    config: MemberConfig,
    space: SearchSpace | None,
    trial_count: int,
    keep_count: int,
) -> list[Member]:
    """Search the parameters of a model, and store the trials that blend best.

    Parameters
    ----------
    trainer : Trainer
    store : Store
    name : str
        The members are stored as `name_1`, `name_2` and so on.
    config : MemberConfig
    space : callable or None
        Returns the model's parameters for an Optuna trial. None selects the model's own search space.
    trial_count : int
        The total number of trials, including those of earlier calls.
    keep_count : int

    Returns
    -------
    list of Member
    """
    if min(trial_count, keep_count) < 1:
        raise InputError(f"Cannot keep {keep_count} of {trial_count} trials. Give 1 or more for both.")
    competition = trainer.competition
    trainer.dataset_builder.expire_user_features()
    # The directory changes with the data, the metric, the model and the space, so outdated trials are never reused.
    key = compute_fingerprint(trainer.create_task(config).training_key, competition.settings.metric_label, space)
    trial_store = Store(trainer.cache_directory / "searches" / f"{validate_name(name)}-{key[:12]}")
    with suppress_optuna_logging():
        search = _ParameterSearch(trainer, trial_store, config, space or config.model.space, store)
        search.run(trial_count)
    trial_members = [trial_store.load(trial_name) for trial_name in trial_store.list_names()]
    selected_members = list(map(search.refresh_trial, _select_by_mean_blend(competition, trial_members, keep_count)))
    stored_metadata = store.read_all_metadata()[0]
    used_infos = [*stored_metadata.values(), *(member.info for member in selected_members)]
    _delete_unused_fits(trainer, trial_members, used_infos)
    for member, member_name in zip(selected_members, format_tuned_names(name, len(selected_members)), strict=True):
        member.name = member_name
        member.info |= describe_provenance(competition, "trained")  # unused columns may have changed
        metadata = stored_metadata.get(member.name)
        if not metadata or metadata.get("key") != member.info["key"] or get_stale_reason(competition, metadata):
            store.save(member)
        print_member_status(member.name, competition.metric.name, member.score, member.info["recipe"])
    return selected_members


def _delete_unused_fits(trainer: Trainer, trial_members: list[Member], used_infos: list[MemberMetadata]) -> None:
    """Delete the cached fits of the trials that no member uses. Configurations stay: a later call may select one."""
    trial_keys = {get_training_key(member.info["key"]) for member in trial_members}
    used_keys = {get_training_key(info.get("key")) for info in used_infos}
    for unused_key in trial_keys - used_keys:
        trainer.model_cache.delete_entries(f"{unused_key}-")


class _ParameterSearch:
    """Runs trials in batches, prunes them on the first fold, and saves the others in `trial_store`."""

    def __init__(
        self, trainer: Trainer, trial_store: Store, config: MemberConfig, space: SearchSpace, member_store: Store
    ) -> None:
        self.member_store = member_store
        self.trainer = trainer
        self.trial_store = trial_store
        self.config = config
        self.space = space
        self.scheduler: TrainingScheduler[TaskState] = TrainingScheduler(trainer.executor)
        self.study = optuna.create_study(
            storage=open_journal(trial_store.directory / "journal.log"),
            study_name="search",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=BATCH_SIZE),
            load_if_exists=True,
        )

    def run(self, trial_count: int) -> None:
        fail_running_trials(self.study)
        remaining_count = trial_count - len(self.study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))
        try:
            with show_progress_bar("trials", remaining_count) as advance:
                for start in range(0, remaining_count, BATCH_SIZE):
                    self._run_batch(min(BATCH_SIZE, remaining_count - start), advance)
        finally:
            self.scheduler.abort()

    def refresh_trial(self, member: Member) -> Member:
        """Return the `member` of a trial, with new test predictions if the test rows have changed since."""
        competition = self.trainer.competition
        params = self.study.trials[int(member.name.removeprefix("trial_"))].params
        task = self._create_task(cast(optuna.Trial, optuna.trial.FixedTrial(params)))
        if task.key == member.info["key"]:
            return member
        refresh_functions = create_refresh_functions(competition, task, member)
        state = TaskState(name=member.name, task=task, refresh_functions=refresh_functions)
        self.scheduler.run(state, task.jobs)
        refreshed = self.trainer.assemble_member(member.name, task, state.results)
        if refresh_functions:
            refreshed = merge_test_predictions(competition, member, refreshed)
        self.trial_store.save(refreshed)
        return refreshed

    def _create_task(self, trial: optuna.Trial) -> TrainingTask:
        return self.trainer.create_task(replace(self.config, model=self.config.model.with_params(**self.space(trial))))

    def _run_batch(self, batch_size: int, advance: Callable[[], None]) -> None:
        """Report trials in the order of their numbers, whichever finishes first."""
        # With a constant seed, a resumed search would repeat its first parameters.
        self.study.sampler = optuna.samplers.TPESampler(seed=len(self.study.trials), n_startup_trials=2 * BATCH_SIZE)
        trials = [self.study.ask() for _ in range(batch_size)]
        batch = [(trial, self._start_trial(trial)) for trial in trials]
        unpruned = []
        for trial, state in batch:
            self._wait_for_results(state, 1)
            trial.report(self._compute_first_fold_error(state), 0)
            if trial.should_prune():
                self.study.tell(trial, state=TrialState.PRUNED)
                state.delete_unused_fits(self.member_store, self.trial_store)
                advance()
            else:
                self.scheduler.submit(state, state.remaining_jobs)
                unpruned.append((trial, state))
        for trial, state in unpruned:
            self._wait_for_results(state, len(state.task.jobs))
            member = self.trainer.assemble_member(state.name, state.task, state.results)
            self.trial_store.save(member)
            self.study.tell(trial, self.trainer.competition.metric.score_to_error(member.score))
            advance()

    def _start_trial(self, trial: optuna.Trial) -> TaskState:
        task = self._create_task(trial)
        state = TaskState(name=f"trial_{trial.number}", task=task)
        self.scheduler.submit(state, task.jobs[:1])
        return state

    def _wait_for_results(self, state: TaskState, result_count: int) -> None:
        while len(state.results) < result_count:
            if state.error:
                raise state.error
            self.scheduler.collect()

    def _compute_first_fold_error(self, state: TaskState) -> float:
        competition = self.trainer.competition
        _, validation_indices = list(competition.get_member_folds(self.config.folds))[state.task.jobs[0].fold or 0]
        predictions = state.results[state.task.jobs[0]].validation
        score = competition.metric.score_predictions(competition.target[validation_indices], predictions)
        return competition.metric.score_to_error(score)


def _select_by_mean_blend(competition: Competition, members: list[Member], keep_count: int) -> list[Member]:
    """Select the best member, and then repeatedly the one that most improves the mean of those selected."""
    candidates = list({member.info["hash"]: member for member in members}.values())
    selected: list[Member] = []

    def compute_error(candidate: Member) -> float:
        mean_oof = np.mean([member.oof for member in (*selected, candidate)], axis=0)
        return competition.metric.score_to_error(competition.score_oof(mean_oof))

    while candidates and len(selected) < keep_count:
        best_index = int(np.argmin([compute_error(candidate) for candidate in candidates]))
        selected.append(candidates.pop(best_index))
    return selected
