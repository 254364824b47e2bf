"""Log loss in which every class has the same total weight."""

from typing_extensions import override

from blendr.arrays.prediction_view import PredictionView
from blendr.data.target import Target
from blendr.errors import InputError
from blendr.metrics.base import ScanResult, equalize_weights
from blendr.metrics.calibration import fit_calibration
from blendr.metrics.losses import Loss
from blendr.metrics.probability import LogLoss
from blendr.metrics.rules import LENIENT_Z_SCORE, DecisionRule, select_rule_by_cross_validation
from blendr.typing import FloatArray


class BalancedLogLoss(LogLoss):
    """The mean, over the classes that occur, of the log loss on each class's rows."""

    name = "balanced_logloss"

    @override
    def balance_weights(self, target: Target) -> Target:
        """Divide each row's weight by the total weight of its class."""
        if BalancedLogLoss not in target.cache:
            target.cache[BalancedLogLoss] = equalize_weights(target, target.codes[:, 0])
        balanced_target: Target = target.cache[BalancedLogLoss]
        return balanced_target

    @override
    def measure(self, target: Target, decisions: FloatArray) -> float:
        """Return the log loss under balanced weights."""
        return super().measure(self.balance_weights(target), decisions)

    @override
    def loss(self, target: Target, predictions: FloatArray | None = None) -> Loss:
        """Return the log loss under balanced weights."""
        return super().loss(self.balance_weights(target), predictions)

    @override
    def learn_rule(self, target: Target, predictions: FloatArray, refine: bool) -> DecisionRule:
        """Calibrate under balanced weights, which moves unweighted members to equal class priors."""
        if not refine:
            return DecisionRule()
        return select_rule_by_cross_validation(
            self.compute_error, self.balance_weights(target), predictions, DecisionRule(), fit_calibration,
            is_additive=False, min_z_score=LENIENT_Z_SCORE,
        )  # fmt: skip

    @override
    def reduce_inputs(self, view: PredictionView, target: Target) -> tuple[PredictionView, Target] | None:
        """Return None, because the weights depend on the classes."""
        return None

    @override
    def scan(self, view: PredictionView, target: Target, base: FloatArray, steps: FloatArray) -> ScanResult | None:
        """Scan the log loss under balanced weights."""
        return super().scan(view, self.balance_weights(target), base, steps)

    @override
    def validate_target(self, target: Target) -> None:
        """Raise InputError for several targets, which would each need their own row weights."""
        if target.task.target_count > 1:
            raise InputError(f"{self.name} needs one target; got {target.task.target_count}. Use logloss.")
