"""The base classes of models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from blendr.errors import InputError
from blendr.features.parameterized import Parameterized
from blendr.models.column_parameters import Translator
from blendr.models.context import FitContext
from blendr.models.fitted import ConstantModel, FittedModel, NormalizedModel, fit_per_target
from blendr.models.quantiles import fit_per_level, fit_residual_quantiles
from blendr.models.threads import limit_prediction_threads
from blendr.models.training_data import TrainingData

if TYPE_CHECKING:
    from optuna import Trial

Params: TypeAlias = dict[str, Any]  # keyword arguments of a model or a library

BYTES_PER_CELL = 32  # several float32 forms of the rows, and a library's own copy
MIN_LABEL_COUNT = 10  # a target with fewer labels among the training rows is predicted by their mean


@dataclass(frozen=True)
class GpuSupport:
    """How a model selects a GPU, for the value "auto" of its device parameter.

    Attributes
    ----------
    parameter : str
        The name of the device parameter.
    gpu_value, cpu_value : str
        The values that replace "auto".
    probe : str
        Python source that raises an exception unless the installed library can use a GPU of this machine.
    """

    parameter: str
    gpu_value: str
    cpu_value: str
    probe: str


@dataclass(repr=False, eq=False)
class Model(Parameterized):
    """The configuration of a learning algorithm. A subclass implements `fit`, which leaves the configuration unchanged.

    Parameters
    ----------
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    """

    max_rows: int | None = field(default=None, kw_only=True)

    library: ClassVar[str] = "sklearn"
    extra: ClassVar[str] = ""  # the optional dependency group that installs `library`
    is_single_target: ClassVar[bool] = False  # if True, each target is fitted separately
    boosts: ClassVar[bool] = False  # can start from another model's predictions
    gpu_support: ClassVar[GpuSupport | None] = None

    @classmethod
    def is_installed(cls) -> bool:
        """Return whether the model's library is installed, without importing it."""
        return find_spec(cls.library.partition(".")[0]) is not None

    @property
    def algorithm(self) -> str:
        """The name of the algorithm, for messages and member names."""
        return type(self).__name__

    def check(self) -> None:
        """Raise an InputError for a configuration that is sure to fail, before any fit starts."""
        if type(self).fit is Model.fit or hasattr(self, "fit_predict"):
            raise InputError(
                f"{type(self).__name__} must implement fit(data, context), which returns an object with "
                "predict(data), in place of fit_predict. docs/architecture.md has an example."
            )
        if not self.is_installed():
            raise InputError(
                f"{self.algorithm} needs {self.library}, which is missing. "
                f"Run `pip install '.[{self.extra}]'` in a clone of blendr."
            )

    def with_resolved_device(self, can_use_gpu: Callable[[str], bool]) -> Self:
        """Return the model with the device "auto" replaced. `can_use_gpu` evaluates `GpuSupport.probe`."""
        support = self.gpu_support
        if support is None or self.params.get(support.parameter, getattr(self, support.parameter, None)) != "auto":
            return self
        device = support.gpu_value if can_use_gpu(support.probe) else support.cpu_value
        return self.with_params(**{support.parameter: device})

    def get_column_parameter_names(self) -> list[str]:
        """Return the names of the user's parameters that index or name feature columns."""
        return []

    @property
    def has_quantile_objective(self) -> bool:
        """Whether `with_quantile_objective` is available."""
        return False

    def with_quantile_objective(self, level: float) -> "Model":
        """Return a copy that predicts the quantile `level` of a regression target."""
        raise NotImplementedError

    def space(self, trial: "Trial") -> Params:
        """Suggest the parameters of one Optuna trial."""
        raise InputError(f"{self.algorithm} has no search space of its own. Pass space=lambda trial: {{...}}.")

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Return the approximate peak memory of one fit to `row_count` rows, beyond that of its input frame."""
        return BYTES_PER_CELL * row_count * (column_count + output_count)

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Learn from the training rows. Subclasses implement this, and `fit_model` calls it.

        Parameters
        ----------
        data : TrainingData
            At most `max_rows` rows, with at least two distinct labels.
        context : FitContext
            The seed, thread count and deadline.

        Returns
        -------
        FittedModel
            A picklable object with `predict(data: FoldData)`, and optionally `summarize() -> FitSummary`.
        """
        raise NotImplementedError


def fit_model(model: Model, data: TrainingData, context: FitContext) -> FittedModel:
    """Call `model.fit` with what every model shares: the row limit, a fit per target, and normalized predictions."""
    model = model.with_resolved_device(lambda probe: False)  # only the trainer, which reserves a GPU, selects one
    if data.target.label_mask is not None:
        return fit_per_target(partial(_fit_labelled_rows, model), data, context)
    if data.target.task.quantile_levels and model.has_quantile_objective:
        return fit_per_level(lambda level: partial(fit_model, model.with_quantile_objective(level)), data, context)
    if data.target.task.quantile_levels:
        return fit_residual_quantiles(partial(fit_model, model), data, context)
    data = data.subsample(model.max_rows, context.seed)
    task, y = data.target.task, data.target.y
    if model.is_single_target and task.target_count > 1:
        return fit_per_target(partial(fit_model, model), data, context)
    if (y == y[0]).all():  # libraries refuse a single class
        return ConstantModel(y[0].copy())
    # Probabilities are clipped away from 0 and 1, by less for a larger sample.
    probability_epsilon = 0.01 / len(data) if task.is_classification else None
    with limit_prediction_threads(context.thread_count):  # for predictions on a validation split
        fitted_model = model.fit(data, context)
    return NormalizedModel(fitted_model, probability_epsilon, task.kind == "multiclass")


def _fit_labelled_rows(model: Model, data: TrainingData, context: FitContext) -> FittedModel:
    ((row_indices, target),) = data.target.labelled_outputs
    if len(target) < MIN_LABEL_COUNT:
        return ConstantModel(data.target_mean)
    return fit_model(model, replace(data.select_rows(row_indices), target=target), context)


class LibraryModel(Model):
    """A model whose keyword arguments go to its library."""

    categorical_parameter: ClassVar[str] = ""  # the parameter that lists categorical columns
    column_translators: ClassVar[Mapping[str, Translator]] = {}  # for the other per-column parameters

    def __init__(self, **params: Any) -> None:  # noqa: ANN401 - the library defines their types
        self.max_rows = params.pop("max_rows", type(self).max_rows)
        self.library_params = dict(sorted(params.items()))

    @classmethod
    def get_aliases(cls) -> Mapping[str, str]:
        """Return the canonical name of each parameter alias."""
        return {}

    @classmethod
    def get_canonical_name(cls, name: str) -> str:
        """Return the one name that stands for `name` and all of its aliases."""
        return cls.get_aliases().get(name, name)

    def get_column_parameter_names(self) -> list[str]:
        """Return the names of the user's parameters that index or name feature columns."""
        column_parameters = {*self.column_translators, self.categorical_parameter}
        return [name for name in self.library_params if self.get_canonical_name(name) in column_parameters]

    @property
    def params(self) -> Params:
        """The user's arguments."""
        return self.library_params | ({} if self.max_rows == type(self).max_rows else {"max_rows": self.max_rows})
