"""A neural network that learns from the feature columns as well as from the target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from blendr.errors import InputError, format_suggestion
from blendr.models._nn.self_supervised import AutoregressiveNetwork, MaskedNetwork, SelfSupervisedNetwork
from blendr.models.base import Params
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel
from blendr.models.neural_net import (
    MIN_DEFAULT_STEP_COUNT,
    WARMUP_STEP_COUNT,
    FittedNeuralNet,
    MinibatchTrainer,
    NeuralNet,
    get_batch_size,
)
from blendr.models.training_data import TrainingData, convert_to_scores

if TYPE_CHECKING:
    from optuna import Trial

NETWORK_CLASSES: dict[str, type[SelfSupervisedNetwork]] = {
    "masked": MaskedNetwork,
    "autoregressive": AutoregressiveNetwork,
}
DECAY_FRACTION = 0.7  # of the steps, over which the learning rate falls to 0
MAX_FULL_ROW_COUNT = 600_000  # more rows get no more steps by default


@dataclass(repr=False, eq=False)
class SelfSupervisedNet(NeuralNet):
    """A `NeuralNet` whose hidden layers, except the last, also learn to predict the 32 most important columns.

    Each row then has many labels, which regularizes the network. It does not stop early, so it suits large tables.
    Give it the raw columns: one that is computed from others is trivial to predict.

    Parameters
    ----------
    layers : sequence of int, default (256, 256, 64)
        The units of each of at least two hidden layers.
    roughness : float, default 1
        The amplitude of the embeddings of numbers; 0 removes them.
    dropout : float, default 0
    learning_rate : float, default 0.005
    weight_decay : float, default 0.05
    epochs : int, optional
        By default 8, or 4 if autoregressive; fewer above 600,000 rows.
    objective : str, default "masked"
        "masked" hides 30% of the cells and predicts them from the others. "autoregressive" predicts each column from
        those before it, in an order that depends on the seed.
    column_weight : float, default 1.5
        The weight of the columns' mean log loss, relative to the target's loss.
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    """

    layers: Sequence[int] = (256, 256, 64)
    dropout: float = 0.0
    learning_rate: float = 0.005
    weight_decay: float = 0.05
    objective: str = "masked"
    column_weight: float = 1.5

    def check(self) -> None:
        """Also refuse an invalid `objective` or `column_weight`, and a single layer."""
        super().check()
        if self.objective not in NETWORK_CLASSES:
            suggestion = format_suggestion(str(self.objective), NETWORK_CLASSES)
            raise InputError(f"{self.algorithm} has no objective {self.objective!r}. {suggestion}")
        if len(self.layers) < 2:
            raise InputError(f"{self.algorithm} needs at least 2 layers; got {self.layers}.")
        if not self.column_weight >= 0:
            raise InputError(f"{self.algorithm} needs column_weight >= 0; got {self.column_weight}.")

    def space(self, trial: "Trial") -> Params:
        """Suggest the architecture, the objective and its weight, and the learning rate."""
        hidden_layers = [trial.suggest_categorical("width", [128, 256])] * trial.suggest_int("depth", 2, 3)
        return {
            "layers": [*hidden_layers, 64],
            "objective": trial.suggest_categorical("objective", list(NETWORK_CLASSES)),
            "column_weight": trial.suggest_float("column_weight", 0.5, 3, log=True),
            "learning_rate": trial.suggest_float("learning_rate", 0.003, 0.008, log=True),
        }

    def _train_network(self, data: TrainingData, context: FitContext) -> FittedModel:
        network = NETWORK_CLASSES[self.objective](
            data.features.source,
            [*self.layers, data.output_count],
            self.column_weight,
            roughness=self.roughness,
            dropout=self.dropout,
            weight_decay=self.weight_decay,
            rng=context.create_rng(),
        )
        network.set_output_bias(convert_to_scores(data.target_mean, data.loss_name))
        inputs = network.layout.encode(data.features.source)
        trainer = MinibatchTrainer(network, inputs, data, get_batch_size(len(data)))
        epoch_count = self.epochs or network.default_epoch_count * min(1, MAX_FULL_ROW_COUNT / len(data))
        step_count = math.ceil(epoch_count * len(data) / trainer.batch_size)
        if not self.epochs:
            step_count = max(step_count, MIN_DEFAULT_STEP_COUNT)
        for step, progress in enumerate(context.deadline.iterate_progress(step_count), start=1):
            network.remaining_fraction = 1 - progress + 1 / step_count
            rate_factor = min(1, step / WARMUP_STEP_COUNT, network.remaining_fraction / DECAY_FRACTION)
            trainer.train_step(self.learning_rate * rate_factor)
        frozen_network = network.freeze(network.optimizer.flat_parameters)
        epoch_count = max(1, round(network.optimizer.step_count * trainer.batch_size / len(data)))
        return FittedNeuralNet(network.layout, frozen_network, data.loss_name, epoch_count)
