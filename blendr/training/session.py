"""The policy of `train`: skip a member that is up to date, resume its finished fits, run the rest, and store it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_test_conflict, find_train_conflict
from blendr.competition.membership import describe_provenance, get_stale_reason
from blendr.errors import BlendrError, InputError, StoreError
from blendr.store import Member, MemberMetadata, Store
from blendr.store.names import validate_name
from blendr.store.store import check_replaceable
from blendr.training.active_runs import ACTIVE_SESSIONS
from blendr.training.config import MemberConfig, format_tuned_names
from blendr.training.inputs import parse_input_patterns, select_inputs
from blendr.training.keys import get_training_key
from blendr.training.progress import print_member_status, print_status, show_progress_bar
from blendr.training.recipe_parser import parse_recipe
from blendr.training.refresh import create_refresh_functions, merge_test_predictions
from blendr.training.scheduler import TaskState, TrainingScheduler
from blendr.training.task import TrainingTask, format_config_entry
from blendr.training.trainer import Trainer

if TYPE_CHECKING:
    from blendr.training.tuning import SearchSpace

OPTION_NAMES = tuple(option.name for option in fields(MemberConfig) if option.name != "model")


@dataclass(eq=False, kw_only=True)
class MemberState(TaskState):
    """A task whose result is stored under `name`. `script` is the pipeline script that requested it, if any."""

    script: str | None
    status: Literal["training", "trained", "refreshed", "up to date", "failed"] = "training"
    score: float | None = None
    outdated_member: Member | None = None  # whose test predictions are being refreshed
    preserved_metadata: MemberMetadata = field(default_factory=MemberMetadata)


class TrainingSession:
    """The members that one workspace trains.

    Attributes
    ----------
    trainer : Trainer
    store : Store
    states : dict of str to MemberState
        By member name.
    script : str or None
        The pipeline script that is running. While it is set, `train` returns without waiting.
    """

    def __init__(self, competition: Competition) -> None:
        self.trainer = Trainer(competition)
        self.store = Store(competition.root / "oof")
        self.states: dict[str, MemberState] = {}
        self.script: str | None = None

    @cached_property
    def _scheduler(self) -> TrainingScheduler[MemberState]:
        return TrainingScheduler(self.trainer.executor)

    def set_competition(self, competition: Competition) -> None:
        """Train on `competition` from now on."""
        if competition is not self.trainer.competition:
            self.trainer = Trainer(competition)
            vars(self).pop("_scheduler", None)  # the settings may select another executor

    def create_config(self, model: object, arguments: Mapping[str, Any]) -> MemberConfig:
        """Validate `model` and those `arguments` of a `Workspace` method that are named in `OPTION_NAMES`."""
        options = {name: arguments[name] for name in OPTION_NAMES}
        if (base := options["boost_from"]) is not None:
            base_name = getattr(base, "name", base)
            options["boost_from"] = self.get_config(base_name) if isinstance(base_name, str) else None
            if options["boost_from"] is None:
                raise InputError(
                    "boost_from needs a member that this script has passed to `ws.train`, because it is fitted again "
                    "inside each fold. To boost from stored predictions, use `blendr blend --method boost`."
                )
        return MemberConfig(model, **options)

    def get_config(self, name: str) -> MemberConfig | None:
        """Return the configuration that this session has trained under `name`, if any."""
        return self.states[name].task.config if name in self.states else None

    def tune(
        self, name: str, config: MemberConfig, space: "SearchSpace | None", trial_count: int, keep_count: int
    ) -> list[Member]:
        """Search the parameters of a model, and store the best trials; see `tune_model`."""
        from blendr.training.tuning import tune_model  # imports Optuna

        config = self.resolve_inputs(config, format_tuned_names(name, keep_count))
        return tune_model(self.trainer, self.store, name, config, space, trial_count, keep_count)

    def resolve_inputs(self, config: MemberConfig, output_names: Collection[str]) -> MemberConfig:
        """Wait for the members that `config.inputs` matches, and return `config` with their stored versions."""
        if config.inputs is None:
            return config
        patterns = parse_input_patterns(config.inputs)
        for pattern in patterns:
            state = self.states.get(pattern)
            self.wait(state)  # any member may match a glob or a tag
            if self.script and state and state.error:
                raise InputError(f"The input {pattern!r} could not be trained: {state.error}")
        inputs = select_inputs(self.trainer.competition, self.store, patterns, output_names)
        # On fewer folds than an input has, alignment is partial.
        fold_counts = [self.store.read_metadata(name).get("fold_count", 0) for name in inputs.pins]
        fold_count = (max(fold_counts) or None) if config.folds is None else config.folds
        return replace(config, inputs=inputs, folds=fold_count)

    def train(self, configs: Mapping[str, MemberConfig]) -> list[Member]:
        """Train and store a member for each name in `configs`, unless the stored one is up to date."""
        self.trainer.dataset_builder.expire_user_features()
        resolved = self.resolve_inputs(next(iter(configs.values())), configs)  # a sweep's members share their inputs
        tasks = {
            validate_name(name): self.trainer.create_task(replace(config, inputs=resolved.inputs, folds=resolved.folds))
            for name, config in configs.items()
        }
        batch_job_count = None if self.script else sum(len(task.jobs) for task in tasks.values())
        states = [self._add_task(name, task, batch_job_count) for name, task in tasks.items()]
        while finished_state := self._scheduler.collect(timeout=0):
            self._finish_if_complete(finished_state)
        members = [PendingMember(state, self) for state in states]
        if not self.script:
            self.wait()
            for member in members:
                member.load()
        return list(members)

    def refresh_unscripted_members(self) -> None:
        """Queue the members that no script has requested, and whose test predictions alone are stale.

        One whose training used the old test rows is refitted only if it came from `grow`.
        """
        competition, provenance = self.trainer.competition, self.trainer.competition.provenance
        for name, info in self.store.read_all_metadata()[0].items():
            is_from_this_workspace = info.get("columns", {}).get("workspace") == competition.settings.workspace
            if name in self.states or info["kind"] != "trained" or "pins" in info or not is_from_this_workspace:
                continue
            if find_train_conflict(provenance, info) or not find_test_conflict(provenance, info):
                continue
            config = self.trainer.model_cache.load(format_config_entry(str(info.get("key"))))
            if config := config or parse_recipe(info.get("recipe")):
                with suppress(BlendrError):  # it remains stale, which `list` and `blend` report
                    task = self.trainer.create_task(config)
                    if "searched" in info:
                        self._add_task(name, task, None).preserved_metadata["searched"] = info["searched"]
                    elif task.training_key == get_training_key(info.get("key")):
                        self._add_task(name, task, None)

    def wait(self, state: MemberState | None = None) -> None:
        """Wait until the member of `state`, or by default every member, is stored or has failed."""
        requested_states = [state] if state else self.states.values()
        awaited_states = [requested for requested in requested_states if requested.status == "training"]
        if not awaited_states:
            return
        job_count = sum(len(awaited.remaining_jobs) for awaited in awaited_states)
        try:
            with show_progress_bar("fits", job_count) as advance:
                while any(awaited.status == "training" for awaited in awaited_states):
                    finished_state = self._scheduler.collect()
                    assert finished_state is not None  # a member in training has pending jobs
                    self._finish_if_complete(finished_state)
                    if finished_state in awaited_states:
                        advance()
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        """Interrupt all fits. Those that have finished stay on disk for the next run."""
        for state in self.states.values():
            if state.status == "training":
                state.status = "failed"
                state.error = BlendrError(f"{state.name!r} was interrupted. Train it again.")
                self._scheduler.abort()

    def _add_task(self, name: str, task: TrainingTask, batch_job_count: int | None) -> MemberState:
        if self.script and (earlier := self.states.get(name)):
            if earlier.task.key != task.key:
                raise InputError(f"{earlier.script} has already trained another member named {name!r}. Rename one.")
            return earlier
        checkpoint_directory = self.trainer.cache_directory / "fits" / name
        state = MemberState(name=name, task=task, checkpoint_directory=checkpoint_directory, script=self.script)
        self._resolve_stored_member(state)
        if state.status == "training":
            if not state.refresh_functions:
                state.load_checkpoints()
            self._scheduler.submit(state, state.remaining_jobs, batch_job_count=batch_job_count)
            self._finish_if_complete(state)
        task.datasets = {}  # queued jobs hold their own references; a finished state must not retain a dataset
        self.states[name] = state
        return state

    def _resolve_stored_member(self, state: MemberState) -> None:
        """Finish `state` without a fit if the stored member of its name is up to date or must not be replaced."""
        competition = self.trainer.competition
        try:
            stored = self.store.load(state.name)
        except StoreError:  # missing or corrupt, so it is trained again
            return
        try:
            if stored.info["kind"] != "trained":
                check_replaceable(state.name, stored.info, "trained", None)
            elif stored.info.get("key") == state.task.key:
                if get_stale_reason(competition, stored.info):  # only ids or unused columns changed
                    stored.info |= describe_provenance(competition, "trained")
                    self.store.save(stored)
                state.task.cache_config()
                state.status, state.score = "up to date", competition.score_oof(stored.oof)
                self._print_score(state, "up to date")
            elif refresh_functions := create_refresh_functions(competition, state.task, stored):
                state.refresh_functions, state.outdated_member = refresh_functions, stored
                state.checkpoint_directory = None
        except StoreError as error:
            self._mark_failed(state, error)

    def _finish_if_complete(self, state: MemberState) -> None:
        if state.error:
            self._mark_failed(state, state.error)
        elif not state.remaining_jobs:
            try:
                self._store_member(state)
            except BlendrError as error:
                self._mark_failed(state, error)

    def _store_member(self, state: MemberState) -> None:
        member = self.trainer.assemble_member(state.name, state.task, state.results)
        if state.outdated_member is not None:
            member = merge_test_predictions(self.trainer.competition, state.outdated_member, member)
        member.info |= state.preserved_metadata
        self.store.save(member)
        state.delete_checkpoints()
        state.status, state.score, state.results = "trained", member.score, {}
        if state.outdated_member is not None:
            state.status, state.outdated_member, state.refresh_functions = "refreshed", None, {}
            self._print_score(state, "test predictions refreshed")
            return
        note = f"{member.info['seconds']:.1f} s"
        max_rows = state.task.config.model.max_rows
        row_count = max(len(train_indices) for train_indices, _ in self.trainer.competition.folds)
        if max_rows and row_count > max_rows:
            note += f", on {max_rows:,} of {row_count:,} rows (max_rows)"
        self._print_score(state, note)

    def _mark_failed(self, state: MemberState, error: BlendrError) -> None:
        state.status, state.error = "failed", error
        if state.script:
            print_status(f"Error in {state.script}: {error}", "red")

    def _print_score(self, state: MemberState, note: str) -> None:
        print_member_status(state.name, self.trainer.competition.metric.name, state.score, note)


class PendingMember(Member):
    """A member whose fits may still be running. Reading its predictions or score waits for them."""

    def __init__(self, state: MemberState, session: TrainingSession) -> None:
        self.name = state.name
        self._state = state
        self._session = session

    def load(self) -> None:
        """Wait for the fits, and then read the stored member or raise the error of its training."""
        self._session.wait(self._state)
        if self._state.error:
            raise self._state.error
        vars(self).update(vars(self._session.store.load(self.name)))

    def __getattr__(self, attribute: str) -> object:
        if attribute not in ("arrays", "info"):
            raise AttributeError(attribute)
        self.load()
        return vars(self)[attribute]

    def __reduce__(self) -> tuple[Any, ...]:
        return Member, (self.name, self.arrays, self.info)


def resolve_session(competition: Competition, previous: TrainingSession | None) -> TrainingSession:
    """Return the session of the workspace's running scripts if there is one, else `previous` or a new session."""
    if competition.root in ACTIVE_SESSIONS:
        return ACTIVE_SESSIONS[competition.root]
    session = previous or TrainingSession(competition)
    session.set_competition(competition)
    return session
