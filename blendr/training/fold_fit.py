"""The fit of one fold and seed, as a worker runs it."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple, cast

import cloudpickle
import numpy as np

from blendr.errors import BlendrError
from blendr.execution.serialization import format_user_frame, serialize_with_user_code
from blendr.execution.worker_state import WORKER_STATE
from blendr.features.base import Step
from blendr.models.base import Model, fit_model
from blendr.models.context import Deadline, FitContext
from blendr.models.summary import FitSummary, summarize_fit
from blendr.models.threads import limit_prediction_threads
from blendr.models.training_data import TrainingData, convert_to_scores
from blendr.training.dataset import Dataset
from blendr.training.pipeline import FoldPipeline
from blendr.training.prepared_fold import PreparedFold, prepare_fold
from blendr.training.pseudo_labels import add_pseudo_labels
from blendr.training.target_transform import TargetTransform, apply_transform
from blendr.typing import FloatArray, IntArray

BASE_SPLIT_COUNT = 4  # inner splits for the base of `boost_from`


class _FoldKey(NamedTuple):
    features_key: str
    fold: int | None
    has_test_rows: bool


class FoldJob(NamedTuple):
    """One fit: the index of its `fold`, or None for the refit on all rows, and its `seed`."""

    fold: int | None
    seed: int


@dataclass
class FoldResult:
    """The predictions of one fit, in the target's own units.

    Attributes
    ----------
    validation : ndarray of shape (validation_row_count, output_count)
    test : ndarray of shape (test_row_count, output_count)
        Empty if another job predicts the test rows.
    seconds : float
    timed_out : bool
        Whether a time limit stopped the fit early, so that it cannot be repeated exactly.
    serialized_pipeline : bytes or None
        The pickled `FoldPipeline`, if it was requested.
    summary_json : str
        The fields of `summary`, as text because a checkpoint holds only arrays.
    """

    validation: FloatArray
    test: FloatArray
    seconds: float
    timed_out: bool = False
    serialized_pipeline: bytes | None = None
    summary_json: str = "{}"

    @property
    def summary(self) -> FitSummary:
        """The feature importances and the round count of the fitted model."""
        return FitSummary(**json.loads(self.summary_json))


@dataclass(kw_only=True)
class WorkerSpec:
    """A member's configuration, as a worker needs it.

    Attributes
    ----------
    dataset_key : str
        The key in `WORKER_STATE` of the rows after the leading label-free steps.
    features_key : str
        Equal for specs that prepare the same folds.
    model : Model
    steps : list of GlobalStep or FoldStep
        The remaining steps, which run inside the fold.
    target_transform : (callable, callable) or None
    prefers_median : bool
    refit : bool
        Whether the test rows are predicted by a fit on all rows, and not by the folds' fits.
    pseudo_label_fraction : float
    base : WorkerSpec or None
        The member to boost from.
    """

    dataset_key: str
    features_key: str
    model: Model
    steps: list[Step]
    target_transform: tuple[TargetTransform, TargetTransform] | None
    prefers_median: bool
    refit: bool
    pseudo_label_fraction: float
    base: "WorkerSpec | None"


def fit_fold(
    serialized_spec: bytes, job: FoldJob, thread_count: int, max_seconds: float | None, max_pipeline_bytes: int = 0
) -> FoldResult:
    """Run `fit_fold_pipeline`. The result includes the pipeline if its pickle fits in `max_pipeline_bytes`."""
    result, pipeline = fit_fold_pipeline(serialized_spec, job, thread_count, max_seconds)
    with suppress(Exception):  # a user's estimator may raise anything from `feature_importances_`
        result.summary_json = json.dumps(asdict(summarize_fit(pipeline.model)), default=int)
    if max_pipeline_bytes and not result.timed_out:
        with suppress(Exception):  # a model that cannot be pickled still gives a member
            content = serialize_with_user_code(pipeline)
            result.serialized_pipeline = content if len(content) <= max_pipeline_bytes else None
    return result


def fit_fold_pipeline(
    serialized_spec: bytes, job: FoldJob, thread_count: int, max_seconds: float | None
) -> tuple[FoldResult, FoldPipeline]:
    """Fit one fold, and predict its validation and test rows.

    Parameters
    ----------
    serialized_spec : bytes
        A pickled `WorkerSpec`, whose datasets are in `WORKER_STATE`.
    job : FoldJob
    thread_count : int
    max_seconds : float or None
        The time after which an iterative model stops training.

    Returns
    -------
    result : FoldResult
    pipeline : FoldPipeline
        Predicts other rows.
    """
    start_time = time.monotonic()
    spec: WorkerSpec = cloudpickle.loads(serialized_spec)
    deadline = Deadline(start_time + (np.inf if max_seconds is None else max_seconds))
    dataset = _get_dataset(spec)
    train_indices, validation_indices = dataset.get_split(job.fold)
    predicts_test = not spec.refit or job.fold is None
    predict_indices = np.append(validation_indices, dataset.test_indices) if predicts_test else validation_indices
    key = _FoldKey(spec.features_key, job.fold, predicts_test or bool(spec.pseudo_label_fraction))
    try:
        context = FitContext(job.seed, thread_count, deadline)
        with limit_prediction_threads(thread_count):
            pipeline, predictions = _fit_and_predict(spec, train_indices, predict_indices, context, key)
    except BlendrError:
        raise
    except Exception as error:
        raise BlendrError(f"{type(error).__name__}: {error}{format_user_frame(error)}") from error
    validation, test = np.split(predictions, [len(validation_indices)])
    return FoldResult(validation, test, time.monotonic() - start_time, deadline.was_reached), pipeline


def _fit_and_predict(
    spec: WorkerSpec,
    train_indices: IntArray,
    predict_indices: IntArray,
    context: FitContext,
    cache_key: _FoldKey | None = None,
) -> tuple[FoldPipeline, FloatArray]:
    """Fit on the labels at `train_indices` of the dataset and no others, and predict the rows at `predict_indices`."""
    dataset = _get_dataset(spec)
    unlabeled_indices = predict_indices
    if spec.pseudo_label_fraction:
        unlabeled_indices = np.append(predict_indices, np.setdiff1d(dataset.test_indices, predict_indices))
    fold = _get_prepared_fold(spec, train_indices, unlabeled_indices, cache_key)
    labels = fold.data.labels
    train_rows = fold.data.select_rows(np.arange(len(labels)))
    unlabeled_rows = fold.data.select_rows(np.arange(len(labels), len(fold.data)))
    data = TrainingData(train_rows, labels.target, labels.folds, spec.prefers_median)

    base = None
    if spec.base is not None:
        base, init_score = _fit_base(spec, spec.base, fold, data, context)
        data = replace(data, features=train_rows.with_init_score(init_score[: len(labels)]))
        unlabeled_rows = unlabeled_rows.with_init_score(init_score[len(labels) :])

    np.random.seed(context.seed)  # for a user's code that takes no seed
    model = fit_model(spec.model, data, context)
    if spec.pseudo_label_fraction:
        test_rows = unlabeled_rows.select_rows(np.flatnonzero(unlabeled_indices >= len(dataset.target)))
        data = add_pseudo_labels(data, test_rows, model.predict(test_rows), spec.pseudo_label_fraction, context.seed)
        model = fit_model(spec.model, data, context)

    data.features.forms.clear()  # frees the training matrices before those of the other rows are computed
    pipeline = FoldPipeline(
        steps=fold.steps,
        preprocessor=fold.data.preprocessor,
        model=model,
        loss_name=data.loss_name,
        target_transform=spec.target_transform,
        base=base,
    )
    predict_rows = unlabeled_rows.select_rows(np.arange(len(predict_indices)))
    return pipeline, pipeline.predict_prepared(predict_rows, dataset.frame.take(predict_indices))


def _fit_base(
    spec: WorkerSpec, base_spec: WorkerSpec, fold: PreparedFold, data: TrainingData, context: FitContext
) -> tuple[FoldPipeline, FloatArray]:
    """Refit the base of `boost_from` inside the fold, because its stored predictions have seen the validation labels.

    Returns its pipeline, and its raw scores for all rows of `fold`: cross-fitted for the training rows.
    """
    predictions = np.tile(data.target_mean, (len(fold.data), 1))
    outer_split = np.arange(len(data)), np.arange(len(data), len(fold.data))
    for train_positions, predict_positions in (*fold.data.labels.iterate_inner_splits(BASE_SPLIT_COUNT), outer_split):
        train_indices, predict_indices = fold.row_indices[train_positions], fold.row_indices[predict_positions]
        pipeline, values = _fit_and_predict(base_spec, train_indices, predict_indices, context)
        if spec.target_transform:
            values = apply_transform(spec.target_transform[0], values, _get_dataset(spec).frame.take(predict_indices))
        predictions[predict_positions] = values
    return pipeline, convert_to_scores(predictions, data.loss_name)


def _get_prepared_fold(
    spec: WorkerSpec, train_indices: IntArray, predict_indices: IntArray, cache_key: _FoldKey | None
) -> PreparedFold:
    def compute_fold() -> PreparedFold:
        return prepare_fold(_get_dataset(spec), spec.steps, spec.target_transform, train_indices, predict_indices)

    return WORKER_STATE.get_or_compute(spec.dataset_key, cache_key, compute_fold) if cache_key else compute_fold()


def _get_dataset(spec: WorkerSpec) -> Dataset:
    return cast(Dataset, WORKER_STATE.get_input(spec.dataset_key))
