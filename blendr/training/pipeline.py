"""Everything that one fold's fit has learned, able to predict new rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from blendr.features.base import FittedStep
from blendr.features.chain import apply_fitted_steps
from blendr.features.fold_data import FoldData
from blendr.features.preprocessor import Preprocessor
from blendr.features.timeline import Timeline
from blendr.models.fitted import FittedModel
from blendr.models.training_data import LossName, convert_to_scores
from blendr.training.target_transform import TargetTransform, apply_transform
from blendr.typing import FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldPipeline:
    """The fitted objects of one fold and seed. It is picklable; with the user's code in it, by cloudpickle.

    The label-free steps at the start of a member's features are not part of it, because all folds share them.

    Attributes
    ----------
    steps : list of FittedStep
        The steps that were fitted inside the fold.
    preprocessor : Preprocessor
    model : FittedModel
        With pseudo-labels, the model that was fitted on them.
    loss_name : {"binary", "multiclass", "squared", "absolute"}
    target_transform : (callable, callable) or None
        The function that was applied to the target, and its inverse.
    base : FoldPipeline or None
        The pipeline of the member that `model` boosts from, fitted on the same rows.
    """

    steps: list[FittedStep]
    preprocessor: Preprocessor
    model: FittedModel
    loss_name: LossName
    target_transform: tuple[TargetTransform, TargetTransform] | None
    base: "FoldPipeline | None"

    def predict(
        self,
        frame: pd.DataFrame,
        timeline: Timeline | None = None,
        base_frames: Sequence[pd.DataFrame] = (),
        inputs: pd.DataFrame | None = None,
    ) -> FloatArray:
        """Predict any rows.

        Parameters
        ----------
        frame : DataFrame
            One or more rows, after the member's leading label-free steps.
        timeline : Timeline, optional
            The rows' times, if the competition has a time column. Without it, they come after all known rows.
        base_frames : sequence of DataFrame
            The same rows after the leading label-free steps of `base`, of its base, and so on.
        inputs : DataFrame, optional
            For a stacked member, the same rows from its `InputEncoder`.

        Returns
        -------
        ndarray of shape (row_count, output_count)
            Probabilities, or values in the target's own units.
        """
        features = apply_fitted_steps(self.steps, frame, timeline)
        data = FoldData(features if inputs is None else pd.concat([features, inputs], axis=1), self.preprocessor)
        if self.base is not None:
            base_predictions = self.base.predict(base_frames[0], timeline, base_frames[1:])
            if self.target_transform:
                base_predictions = apply_transform(self.target_transform[0], base_predictions, frame)
            data = data.with_init_score(convert_to_scores(base_predictions, self.loss_name))
        return self.predict_prepared(data, frame)

    def predict_prepared(self, data: FoldData, frame: pd.DataFrame) -> FloatArray:
        """Predict `data`: the rows of `frame`, already transformed by `steps` and with any scores of `base`."""
        predictions = self.model.predict(data)
        return apply_transform(self.target_transform[1], predictions, frame) if self.target_transform else predictions
