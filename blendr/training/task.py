"""A member's configuration, bound to a competition."""

from dataclasses import dataclass, replace
from functools import cached_property

from blendr.execution.base import Resources
from blendr.execution.serialization import serialize_with_user_code
from blendr.features.base import GlobalStep
from blendr.training.config import MemberConfig
from blendr.training.dataset import Dataset
from blendr.training.dataset_builder import has_user_steps
from blendr.training.fingerprint import compute_fingerprint
from blendr.training.fold_fit import FoldJob, WorkerSpec
from blendr.training.keys import get_training_key, join_key
from blendr.training.model_cache import FIT_SUFFIX, ModelCache
from blendr.training.resources import estimate_resources
from blendr.training.stacking import Stacking


@dataclass(kw_only=True)
class TrainingTask:
    """Everything needed to fit one member.

    Attributes
    ----------
    config : MemberConfig
    resolved_config : MemberConfig
        `config` with steps in place of the names of feature sets, whose definitions may change later.
    key : str
        Equal keys give equal predictions.
    jobs : list of FoldJob
    spec : WorkerSpec
    datasets : dict of str to Dataset
        By `WorkerSpec.dataset_key`, for `spec` and the members that it boosts from.
    is_verified : bool
        Whether no user code could have read labels or other members.
    model_cache : ModelCache
    stacking : Stacking or None
        None if the member has no inputs.
    """

    config: MemberConfig
    resolved_config: MemberConfig
    key: str
    jobs: list[FoldJob]
    spec: WorkerSpec
    datasets: dict[str, Dataset]
    is_verified: bool
    model_cache: ModelCache
    stacking: Stacking | None = None

    @cached_property
    def serialized_spec(self) -> bytes:
        """`spec`, pickled together with the user's code."""
        return serialize_with_user_code(self.spec)

    @cached_property
    def resources(self) -> Resources:
        """The estimated resources of each job."""
        return estimate_resources(self.spec, self.datasets)

    @property
    def training_key(self) -> str:
        """The part of `key` that the fitted models depend on. It names their entries in the model cache."""
        return get_training_key(self.key)

    @property
    def predicting_jobs(self) -> list[FoldJob]:
        """The jobs whose models predict test rows and new rows."""
        return [job for job in self.jobs if job.fold is None or not self.spec.refit]

    def format_fit_entry(self, job: FoldJob) -> str:
        """Return the name in the model cache of the pipeline of `job`."""
        return f"{self.training_key}-{job.fold}-{job.seed}{FIT_SUFFIX}"

    def cache_config(self) -> None:
        """Add `resolved_config` to the model cache, unless it is there."""
        if self.model_cache.read(format_config_entry(self.key)) is None:
            self.model_cache.save(format_config_entry(self.key), self.resolved_config)


def format_config_entry(key: str) -> str:
    """Return the name in the model cache of the configuration of the task with `key`."""
    return f"{get_training_key(key)}.config"


def compute_task_key(spec: WorkerSpec, base_key: str | None, seeds: list[int]) -> str:
    """Return the key of a task. Its first part covers the test rows only where a fit may read them."""
    full_key = compute_fingerprint(replace(spec, steps=[], base=None), base_key, seeds)
    has_label_free_step = any(isinstance(step, GlobalStep) for step in spec.steps)  # fitted on the test rows too
    # The user's steps are compared by their output, which includes the test rows.
    if spec.pseudo_label_fraction or has_label_free_step or has_user_steps(spec.steps):
        return join_key(full_key, full_key)
    training_spec = replace(spec, dataset_key=get_training_key(spec.dataset_key), features_key="", base=None)
    return join_key(compute_fingerprint(training_spec, base_key and get_training_key(base_key), seeds), full_key)
