"""Turning a member's configuration into a task, and the results of its jobs into a member."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec

from blendr.arrays.threads import get_cpu_count
from blendr.competition.competition import Competition
from blendr.competition.membership import create_member
from blendr.errors import InputError
from blendr.execution.base import Executor
from blendr.execution.devices import can_use_gpu
from blendr.execution.local import get_local_executor
from blendr.metrics.losses import AbsoluteLoss
from blendr.metrics.predictions import validate_predictions
from blendr.metrics.squared import from_log, to_log
from blendr.store import Member
from blendr.store.fold_test import average_predictions, sample_fold_test
from blendr.training.config import MemberConfig
from blendr.training.dataset_builder import DatasetBuilder
from blendr.training.extra_steps import bind_extra_steps
from blendr.training.feature_sets import resolve_steps, split_steps
from blendr.training.fingerprint import compute_fingerprint
from blendr.training.fit_metadata import describe_fits
from blendr.training.fold_fit import FoldJob, FoldResult, WorkerSpec
from blendr.training.inputs import MemberInputs
from blendr.training.label_access import can_access_labels
from blendr.training.model_cache import CACHE_DIRECTORY, ModelCache
from blendr.training.repeats import average_oof_predictions, average_over_repeats
from blendr.training.stacking import add_inputs
from blendr.training.target_transform import validate_transform
from blendr.training.task import TrainingTask, compute_task_key


class Trainer:
    """Creates the tasks of one competition, and assembles their members."""

    def __init__(self, competition: Competition) -> None:
        self.competition = competition
        self.cache_directory = competition.root / CACHE_DIRECTORY
        self.model_cache = ModelCache(competition.root, competition.settings)
        self.dataset_builder = DatasetBuilder(competition)

    @cached_property
    def executor(self) -> Executor:
        """The executor that the settings `cluster` and `workers` select."""
        settings = self.competition.settings
        if settings.cluster:
            if not find_spec("distributed"):
                raise InputError("The setting `cluster` needs Dask. Run `pip install distributed`.")
            from blendr.execution.dask import get_dask_executor

            return get_dask_executor(settings.cluster)
        if settings.workers is not None and not (isinstance(settings.workers, int) and settings.workers > 0):
            raise InputError(f"The setting `workers` must be an integer, 1 or more; got {settings.workers!r}.")
        return get_local_executor(settings.workers or get_cpu_count())

    @cached_property
    def _prefers_median(self) -> bool:
        return isinstance(self.competition.metric.loss(self.competition.target), AbsoluteLoss)

    def create_task(self, config: MemberConfig) -> TrainingTask:
        """Return the task of `config`. This computes its features, which the key depends on, but fits no model."""
        competition = self.competition
        steps = resolve_steps(config.table_features, competition.root)
        global_steps, fold_steps = split_steps(bind_extra_steps(competition, steps, config.extra))
        transform = config.transform or ((to_log, from_log) if competition.metric.space == "log" else None)
        base = None if config.boost_from is None else self.create_task(replace(config.boost_from, folds=config.folds))
        self._validate_config(config)
        model = config.model.with_resolved_device(self._can_use_gpu)
        dataset_key, dataset = self.dataset_builder.build_dataset(
            global_steps, config.extra, config.sample_weight, config.folds
        )
        stacking = None
        if config.inputs is not None:
            assert isinstance(config.inputs, MemberInputs)
            dataset, stacking = add_inputs(competition, dataset, config.inputs)
            dataset_key = compute_fingerprint(dataset_key, stacking.metadata)
        if config.transform:
            validate_transform(config.transform, dataset.target, dataset.frame)
        refit = competition.test_file is not None and (config.refit or competition.folds.is_time_ordered)
        spec = WorkerSpec(
            dataset_key=dataset_key,
            features_key=self.dataset_builder.compute_features_key(dataset_key, dataset, fold_steps, transform),
            model=model,
            steps=fold_steps,
            target_transform=transform,
            prefers_median=self._prefers_median,
            refit=refit,
            pseudo_label_fraction=config.pseudo_labels,
            base=base.spec if base else None,
        )
        folds = [*range(len(dataset.folds)), *([None] if refit else [])]
        fitted_folds = [fold for fold in folds if stacking is None or fold not in stacking.unfitted_folds]
        has_verified_sources = all(source.is_verified for source in (base, stacking) if source)
        return TrainingTask(
            config=config,
            resolved_config=replace(
                config, model=model, features=steps, boost_from=base.resolved_config if base else None
            ),
            key=compute_task_key(spec, base.key if base else None, config.seed_list),
            jobs=[FoldJob(fold, seed) for seed in config.seed_list for fold in fitted_folds],
            spec=spec,
            datasets=(base.datasets if base else {}) | {dataset_key: dataset},
            is_verified=not can_access_labels(steps, config.model) and has_verified_sources,
            stacking=stacking,
            model_cache=self.model_cache,
        )

    def _can_use_gpu(self, probe: str) -> bool:
        # This machine's GPU says nothing about those of a cluster's workers.
        return not self.competition.settings.cluster and can_use_gpu(probe)

    def _validate_config(self, config: MemberConfig) -> None:
        target = self.competition.target
        if not self.competition.feature_names and config.inputs is None:
            raise InputError("The train table has no feature columns to learn from. Use `blendr import` or `ws.add`.")
        if config.pseudo_labels and self.competition.test_file is None:
            raise InputError("pseudo_labels needs test rows, and this competition has none. Remove that option.")
        if config.boost_from and compute_fingerprint(config.boost_from.extra) != compute_fingerprint(config.extra):
            raise InputError("A member and the one that it boosts from need the same `extra` rows. Give both the same.")
        if config.pseudo_labels and target.task.quantile_levels:
            raise InputError("pseudo_labels cannot be combined with a metric of quantiles. Remove that option.")

    def assemble_member(self, name: str, task: TrainingTask, results: Mapping[FoldJob, FoldResult]) -> Member:
        """Return the unsaved member that averages the `results` of all of the task's jobs over its seeds."""
        competition, config = self.competition, task.config
        metric = competition.metric
        folds = competition.get_member_folds(config.folds)
        fold_results = [[results[job] for job in task.jobs if job.fold == fold] for fold in range(len(folds))]
        unfitted_folds = task.stacking.unfitted_folds if task.stacking else {}
        validation_predictions = [
            average_predictions([result.validation for result in seed_results], metric)
            if seed_results
            else unfitted_folds[fold]
            for fold, seed_results in enumerate(fold_results)
        ]
        oof = average_oof_predictions(folds, validation_predictions, metric)
        test_predictions = [results[job].test for job in task.jobs if len(results[job].test)]
        test = average_predictions(test_predictions, metric) if test_predictions else None
        fold_test = None
        if test_predictions and not task.spec.refit and not unfitted_folds:
            seed_averages = [
                average_predictions([result.test for result in seed_results], metric) for seed_results in fold_results
            ]
            fold_test = sample_fold_test(average_over_repeats(folds, seed_averages, metric))
        for predictions in (oof[competition.folds.oof_mask], *test_predictions):
            validate_predictions(predictions, competition.target.task, metric, f"What {name!r} predicted")
        return create_member(
            competition,
            name,
            "trained",
            {"oof": oof, "test": test, "fold_test": fold_test},
            params={"model": config.model.algorithm, **config.model.params},
            recipe=repr(config),
            source=config.diversity_sources,
            key=task.key,
            verified=task.is_verified,
            seconds=sum(result.seconds for result in results.values()),
            **describe_fits(results),
            **({} if config.folds is None else {"fold_count": config.folds}),
            **(task.stacking.metadata if task.stacking else {}),
        )
