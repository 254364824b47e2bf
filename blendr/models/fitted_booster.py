"""The fitted models of the gradient-boosting libraries."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from blendr.features.fold_data import FoldData
from blendr.models.fitted import ModelWrapper
from blendr.models.objectives import InitScoreConverter, Objective
from blendr.models.summary import FitSummary, sum_importances
from blendr.typing import FloatArray

LibraryBooster = TypeVar("LibraryBooster")


@dataclass(eq=False)
class FittedBooster(ABC, Generic[LibraryBooster]):
    """A library's trained model. It predicts on the CPU, and pickles in the library's stable model format.

    Attributes
    ----------
    booster : object
        The library's own model.
    objective : Objective
    column_sources : list of str or None
        For each column of the library's input, the feature column that it is computed from.
    """

    booster: LibraryBooster
    objective: Objective
    column_sources: list[str | None]

    @abstractmethod
    def serialize_booster(self) -> bytes:
        """Return the contents of the library's model file."""

    @abstractmethod
    def deserialize_booster(self, content: bytes) -> LibraryBooster:
        """Return the library's model for the result of `serialize_booster`."""

    @abstractmethod
    def predict_margins(self, data: FoldData) -> FloatArray:
        """Return the sums of the trees, including `data.init_score`."""

    @abstractmethod
    def get_round_count(self) -> int:
        """Return the number of boosting rounds."""

    @abstractmethod
    def compute_importances(self) -> FloatArray:
        """Return the importance of each column of the library's input."""

    def predict_values(self, data: FoldData) -> FloatArray:
        """Return the library's own predictions, for rows without `init_score`."""
        return self._apply_inverse_link(data)

    def _apply_inverse_link(self, data: FoldData) -> FloatArray:
        return self.objective.link.to_predictions(self.predict_margins(data).reshape(len(data), -1))

    def predict(self, data: FoldData) -> FloatArray:
        """Return predictions of shape (row_count, output_count)."""
        if data.init_score is None and not self.objective.is_margin:
            return self.predict_values(data).reshape(len(data), -1)
        return self._apply_inverse_link(data)

    def summarize(self) -> FitSummary:
        """Return the library's importances and the round count."""
        importances = sum_importances(zip(self.column_sources, self.compute_importances(), strict=True))
        return FitSummary(importances, self.get_round_count())

    def __getstate__(self) -> tuple[dict[str, object], bytes]:
        attributes = {name: value for name, value in vars(self).items() if name != "booster"}
        return attributes, self.serialize_booster()

    def __setstate__(self, state: tuple[dict[str, object], bytes]) -> None:
        attributes, content = state
        vars(self).update(attributes, booster=self.deserialize_booster(content))


@dataclass(frozen=True, eq=False)
class ConvertedInitScoreModel(ModelWrapper):
    """A `model` that boosts from another member under a link of its own."""

    converter: InitScoreConverter

    def predict(self, data: FoldData) -> FloatArray:
        """Return the predictions of `model` for the converted `data.init_score`."""
        return self.model.predict(self.converter.convert(data))
