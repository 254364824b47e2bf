"""Link functions, and what a boosting objective predicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

import numpy as np
from scipy import special

from blendr.errors import InputError, format_suggestion
from blendr.features.fold_data import FoldData
from blendr.models.training_data import PROBABILITY_EPSILON, LossName, convert_to_predictions
from blendr.typing import FloatArray

TaskKind: TypeAlias = Literal["regression", "binary", "multiclass"]
Rows = TypeVar("Rows", bound=FoldData)

TASK_KINDS: dict[LossName, TaskKind] = {
    "binary": "binary",
    "multiclass": "multiclass",
    "squared": "regression",
    "absolute": "regression",
}
MIN_FRACTION_OF_MEAN = 0.01  # lower bound of a prediction under a log link


@dataclass(frozen=True)
class Link:
    """A map between predictions and margins (sums of trees). This base class is the identity."""

    def to_margins(self, predictions: FloatArray, target_mean: FloatArray) -> FloatArray:
        """Return the margins of `predictions`, which are first clipped to the link's domain."""
        return predictions

    def to_predictions(self, margins: FloatArray) -> FloatArray:
        """Apply the inverse link to `margins`, of shape (row_count, output_count)."""
        return margins


@dataclass(frozen=True)
class LogLink(Link):
    """The link of the Poisson, gamma and Tweedie objectives."""

    def to_margins(self, predictions: FloatArray, target_mean: FloatArray) -> FloatArray:
        """Return the logarithm of `predictions`."""
        return np.log(np.maximum(predictions, MIN_FRACTION_OF_MEAN * np.abs(target_mean)))

    def to_predictions(self, margins: FloatArray) -> FloatArray:
        """Return the exponential of `margins`."""
        return np.exp(margins)


@dataclass(frozen=True)
class LogitLink(Link):
    """The link of binary objectives. `slope` is LightGBM's `sigmoid` parameter."""

    slope: float = 1.0

    def to_margins(self, predictions: FloatArray, target_mean: FloatArray) -> FloatArray:
        """Return the logits of `predictions`, divided by `slope`."""
        probabilities = np.clip(predictions, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
        return np.asarray(special.logit(probabilities) / self.slope)

    def to_predictions(self, margins: FloatArray) -> FloatArray:
        """Return the sigmoid of `slope` times `margins`."""
        return np.asarray(special.expit(self.slope * margins))


@dataclass(frozen=True)
class SoftmaxLink(Link):
    """The link of multiclass objectives."""

    def to_margins(self, predictions: FloatArray, target_mean: FloatArray) -> FloatArray:
        """Return the logarithm of `predictions`."""
        return np.log(np.maximum(predictions, PROBABILITY_EPSILON))

    def to_predictions(self, margins: FloatArray) -> FloatArray:
        """Return the softmax of each row of `margins`."""
        return np.asarray(special.softmax(margins, axis=1))


# The link in which `FoldData.init_score` is expressed.
CANONICAL_LINKS: dict[TaskKind, Link] = {"regression": Link(), "binary": LogitLink(), "multiclass": SoftmaxLink()}


@dataclass(frozen=True)
class Objective:
    """How to read the output of a model that was trained with an objective.

    Attributes
    ----------
    link : Link
        Maps the model's margins to predictions.
    task_kinds : tuple of str
        The kinds of target that the objective can learn.
    is_margin : bool
        Whether only the margins are usable, because the library's `predict` does not apply `link`.
    """

    link: Link
    task_kinds: tuple[TaskKind, ...]
    is_margin: bool = False

    @property
    def is_probabilistic(self) -> bool:
        """Whether `link` returns probabilities. Other outputs need calibration on a classification task."""
        return isinstance(self.link, LogitLink | SoftmaxLink)

    def requires_init_score_conversion(self, task_kind: TaskKind) -> bool:
        """Return whether the margins are on a known scale other than that of `FoldData.init_score`."""
        has_unknown_scale = self.is_margin and not self.is_probabilistic
        return not has_unknown_scale and self.link != CANONICAL_LINKS[task_kind]


@dataclass(frozen=True, eq=False)
class InitScoreConverter:
    """Expresses `FoldData.init_score` as margins of `link`. `target_mean` has shape (output_count,)."""

    link: Link
    loss_name: LossName
    target_mean: FloatArray

    def convert(self, data: Rows) -> Rows:
        """Return the same rows with the converted `init_score`."""
        assert data.init_score is not None
        base_predictions = convert_to_predictions(data.init_score, self.loss_name)
        return data.with_init_score(self.link.to_margins(base_predictions, self.target_mean))


REGRESSION = Objective(Link(), ("regression", "binary"))
LOG_REGRESSION = Objective(LogLink(), ("regression", "binary"))
CROSS_ENTROPY = Objective(LogitLink(), ("regression", "binary"))
BINARY = Objective(LogitLink(), ("binary",))
SOFTMAX = Objective(SoftmaxLink(), ("multiclass",))
ONE_VS_ALL = Objective(LogitLink(), ("multiclass",))
SCORE = Objective(Link(), ("regression", "binary"), is_margin=True)
CUSTOM = Objective(Link(), ("regression", "binary", "multiclass"), is_margin=True)


def get_named_objective(parameter: str, name: str, objectives: Mapping[str, Objective]) -> Objective:
    """Return `objectives[name]`, or raise an InputError that names `parameter`."""
    if name not in objectives:
        raise InputError(
            f"{parameter}={name!r} is not supported: it is unknown, or it needs query groups or several labels "
            f"per row. {format_suggestion(name, objectives)}"
        )
    return objectives[name]
