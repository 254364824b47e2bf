"""Building the nodes of a predictor from the store and the model cache."""

import pickle
from dataclasses import replace
from functools import reduce

import numpy as np
from joblib.memory import MemorizedFunc

from blendr.competition.conflicts import find_test_conflict
from blendr.data.folds import Folds
from blendr.errors import BlendrError, InputError, StoreError
from blendr.features.base import FittedStep
from blendr.features.function import RowWiseFunction, TableFunction
from blendr.features.preprocessor import Preprocessor
from blendr.prediction.graph import BlendNode, Chunk, ExternalNode, FeatureChain, Node, TrainedNode
from blendr.prediction.stacked import StackedNode
from blendr.store import Member
from blendr.training.config import MemberConfig
from blendr.training.config_recovery import iterate_candidate_tasks
from blendr.training.dataset import concatenate_rows, read_extra
from blendr.training.extra_steps import bind_extra_steps
from blendr.training.feature_sets import resolve_steps, split_steps
from blendr.training.fingerprint import compute_fingerprint
from blendr.training.fold_fit import FoldJob
from blendr.training.keys import get_training_key
from blendr.training.pipeline import FoldPipeline
from blendr.training.progress import print_status
from blendr.training.scheduler import TaskState, TrainingScheduler
from blendr.training.session import TrainingSession
from blendr.training.task import TrainingTask
from blendr.training.timeline import build_timeline, describe_time_column
from blendr.typing import IntArray
from blendr.workspace.fitted_blends import load_fitted_blend
from blendr.workspace.reproduction import is_reproduced, sample_row_indices


class GraphBuilder:
    """Builds one node for each version of a member, refitting the models that are not cached.

    Attributes
    ----------
    configs : dict of TrainedNode to MemberConfig
        The configuration of each trained node, with its feature sets resolved.
    """

    def __init__(self, session: TrainingSession) -> None:
        self.configs: dict[TrainedNode, MemberConfig] = {}
        self._session = session
        self._competition = session.trainer.competition
        self._nodes: dict[tuple[str, str], Node] = {}
        self._chains: dict[str, FeatureChain] = {}
        self._prepared_folds: dict[tuple[FeatureChain, str, int | None], FoldPipeline] = {}

    def build_node(self, member: Member) -> Node:
        """Return the node of `member`, with the nodes that it depends on."""
        key = member.name, member.info["hash"]
        if key not in self._nodes:
            if member.info["kind"] == "blend":
                self._nodes[key] = self._build_blend_node(member)
            elif member.info["kind"] == "trained":
                self._nodes[key] = self._build_trained_node(member)
            else:
                self._nodes[key] = ExternalNode(name=member.name)
        return self._nodes[key]

    def _build_blend_node(self, blend: Member) -> BlendNode:
        fitted_blend = load_fitted_blend(self._competition, self._session.store, blend)
        inputs = [self.build_node(member) for member in self._load_pinned_members(blend)]
        return BlendNode(name=blend.name, inputs=inputs, schema=fitted_blend.schema, fit=fitted_blend.fit)

    def _load_pinned_members(self, member: Member) -> list[Member]:
        pins = member.info.get("pins", {})
        return [self._session.store.load(name, ("oof", "test"), pins[name]) for name in pins]

    def _build_trained_node(self, member: Member) -> TrainedNode:
        """Use the first configuration that reproduces the stored predictions, preferring those with the stored key."""
        inputs = {self.build_node(pinned): pinned for pinned in self._load_pinned_members(member)}
        candidate_tasks = {}
        for task in iterate_candidate_tasks(self._session, member.name, member.info):
            if task.training_key == get_training_key(member.info.get("key")):
                candidate_tasks = {task.key: task}
                break
            candidate_tasks[task.key] = task
        cause = "its configuration is in no script of pipelines/"
        for task in candidate_tasks.values():
            try:
                if node := self._restore_node(member, task, inputs):
                    return node
                cause = "a refit does not reproduce its stored predictions"
            except BlendrError as error:
                cause = f"a refit raised an error ({error})"
        raise StoreError(
            f"Cannot restore the models of {member.name!r}: {cause}. Its code, data or libraries may have changed, its "
            "fit may be random, or a feature function may read other rows. Train it again (`blendr remove --force "
            f"{member.name}`, then `blendr run`) and blend again, or blend without it."
        )

    def _restore_node(self, member: Member, task: TrainingTask, inputs: dict[Node, Member]) -> TrainedNode | None:
        """Return the node of `task`, or None if it does not reproduce the predictions of `member`."""
        chains = []
        config: MemberConfig | None = task.resolved_config
        while config is not None:
            chains.append(self._fit_chain(config))
            config = config.boost_from
        pipelines = {
            job: self._share_preprocessing(pipeline, (chains[0], task.spec.features_key, job.fold))
            for job, pipeline in self._load_pipelines(member.name, task).items()
        }
        metric = self._competition.metric
        node = TrainedNode(name=member.name, chains=chains, pipelines=list(pipelines.values()), metric=metric)
        if task.stacking is not None:
            node = StackedNode(**vars(replace(node, inputs=list(inputs))), encoder=task.stacking.encoder)
        if not self._reproduces_member(node, pipelines, member, task, inputs):
            return None
        self.configs[node] = task.resolved_config
        task.cache_config()
        return node

    def _fit_chain(self, config: MemberConfig) -> FeatureChain:
        """Fit the leading label-free steps again: training keeps only their output."""
        competition = self._competition
        all_steps = resolve_steps(config.features, competition.root)
        steps, _ = split_steps(bind_extra_steps(competition, all_steps, config.extra))
        extra = read_extra(competition, config.extra)
        key = compute_fingerprint(steps, extra)
        if key not in self._chains:
            frame, timeline = concatenate_rows(competition, extra), build_timeline(competition, extra)
            fitted_steps: list[FittedStep] = []
            for step in steps:
                if fitted_steps:
                    frame = fitted_steps[-1].transform(frame, timeline)
                fitted_steps.append(step.fit(frame, timeline))
            self._chains[key] = FeatureChain([_remove_disk_cache(step) for step in fitted_steps])
        return self._chains[key]

    def _load_pipelines(self, name: str, task: TrainingTask) -> dict[FoldJob, FoldPipeline]:
        """Return the pipeline of each job that predicts test rows: from the cache, or else fitted again."""
        pipelines = {job: task.model_cache.load(task.format_fit_entry(job)) for job in task.predicting_jobs}
        missing_jobs = [job for job, pipeline in pipelines.items() if pipeline is None]
        if not missing_jobs:
            return pipelines
        print_status(f"{name:<32} refitting {len(missing_jobs)} of {len(pipelines)} models, which are not cached")
        state = TaskState(name=name, task=task, keeps_pipelines=True)
        scheduler: TrainingScheduler[TaskState] = TrainingScheduler(self._session.trainer.executor)
        scheduler.run(state, missing_jobs)
        for job, result in state.results.items():
            if result.serialized_pipeline is None:
                raise InputError("a fitted model or step cannot be pickled")
            pipelines[job] = pickle.loads(result.serialized_pipeline)
        return pipelines

    def _share_preprocessing(self, pipeline: FoldPipeline, key: tuple[FeatureChain, str, int | None]) -> FoldPipeline:
        """Return `pipeline` with the steps and the preprocessor of the first pipeline that has the same `key`."""
        shared = self._prepared_folds.setdefault(key, pipeline)
        _merge_stages(shared.preprocessor, pipeline.preprocessor)
        return replace(pipeline, steps=shared.steps, preprocessor=shared.preprocessor)

    def _reproduces_member(
        self,
        node: TrainedNode,
        pipelines: dict[FoldJob, FoldPipeline],
        member: Member,
        task: TrainingTask,
        inputs: dict[Node, Member],
    ) -> bool:
        """Compare a sample of the test predictions; or of the OOF predictions, if there are no current ones."""
        competition = self._competition
        test_features = competition.test_features
        has_current_test = not find_test_conflict(competition.provenance, member.info)
        if member.test is not None and test_features is not None and has_current_test:
            features, array_name = test_features, "test"
            row_indices: IntArray = np.arange(len(member.test))
        elif task.spec.refit:  # refitted models produced no OOF predictions, so compare the keys
            return task.training_key == get_training_key(member.info.get("key"))
        else:
            folds, row_indices = _select_validation_rows(competition.get_member_folds(task.config.folds))
            features, array_name = competition.features, "oof"
            node = replace(node, pipelines=[pipeline for job, pipeline in pipelines.items() if job.fold in folds])
        row_indices = row_indices[sample_row_indices(len(row_indices))]
        features = features.take(row_indices).reset_index(drop=True)
        time_column = describe_time_column(competition)
        chunk = Chunk(features, time_column.create_timeline(features) if time_column else None)
        for input_node, input_member in inputs.items():  # stored values, as an input may be external or an OOF
            chunk.get_or_compute(input_node, input_member.arrays[array_name][row_indices].copy)
        return is_reproduced(node.predict(chunk), member.arrays[array_name][row_indices])


def _remove_disk_cache(fitted_step: FittedStep) -> FittedStep:
    """Unwrap a function that `joblib.Memory` caches, which would otherwise write every batch to the workspace."""
    if isinstance(fitted_step, RowWiseFunction | TableFunction):
        function = fitted_step.step.function
        if isinstance(function, MemorizedFunc):
            return replace(fitted_step, step=replace(fitted_step.step, function=function.func))
    return fitted_step


def _select_validation_rows(folds: Folds) -> tuple[list[int], IntArray]:
    """Return the splits whose validation set has the last split's first row, and the intersection of those sets."""
    validation_sets = [validation_indices for _, validation_indices in folds]
    split_indices = [index for index, rows in enumerate(validation_sets) if validation_sets[-1][0] in rows]
    return split_indices, reduce(np.intersect1d, [validation_sets[index] for index in split_indices])


def _merge_stages(shared: Preprocessor, other: Preprocessor) -> None:
    """Add the stages that only `other` has fitted; a pickled preprocessor has only those that were used."""
    for name, stage in vars(other).items():
        vars(shared).setdefault(name, stage)
