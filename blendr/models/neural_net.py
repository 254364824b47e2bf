"""A neural network that needs no deep-learning library."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from blendr.errors import InputError
from blendr.features.fold_data import FoldData
from blendr.features.sklearn_input import get_normalized_weights
from blendr.metrics.losses import LogisticLoss, SoftmaxLoss
from blendr.models._nn.embeddings import EmbeddingLayout, NetworkInputs
from blendr.models._nn.network import FrozenNetwork, Network
from blendr.models.base import Model, Params
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel, fit_on_standardized_target
from blendr.models.summary import FitSummary
from blendr.models.training_data import LossName, TrainingData, convert_to_predictions, convert_to_scores
from blendr.typing import FloatArray, IntArray

if TYPE_CHECKING:
    from optuna import Trial

VALIDATION_COUNT = 40  # times that the validation rows are scored
MAX_VALIDATION_ROW_COUNT = 20_000
MIN_DEFAULT_STEP_COUNT = 400
WARMUP_STEP_COUNT = 30
FINE_TUNING_FRACTION = 0.25  # fine-tuning steps on all rows, as a fraction of the best step count
HUBER_DELTA = 0.05  # where the absolute loss is smoothed, in standard deviations of the target


@dataclass(repr=False, eq=False)
class NeuralNet(Model):
    """A multilayer perceptron with learned embeddings of numbers and categories.

    It stops early on a validation split, and then fine-tunes the best moving average of its weights on all rows.

    Parameters
    ----------
    layers : sequence of int, default (128, 128)
        The units of each hidden layer.
    roughness : float, default 1
        The amplitude of the embeddings of numbers; 0 removes them.
    dropout : float, default 0.1
    learning_rate : float, default 0.002
    weight_decay : float, default 0.1
    epochs : int, optional
        The maximum number of epochs. The default decreases with the number of rows.
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    """

    layers: Sequence[int] = (128, 128)
    roughness: float = 1.0
    dropout: float = 0.1
    learning_rate: float = 0.002
    weight_decay: float = 0.1
    epochs: int | None = None

    library = "numba"

    def check(self) -> None:
        """Refuse an invalid `dropout`, `layers` or `epochs`."""
        if not 0 <= self.dropout < 1:
            raise InputError(f"{self.algorithm} needs 0 <= dropout < 1; got {self.dropout}.")
        if any(size < 1 for size in self.layers):
            raise InputError(f"{self.algorithm} needs at least 1 unit in each of layers; got {self.layers}.")
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"{self.algorithm} needs epochs >= 1; got {self.epochs}.")

    def space(self, trial: "Trial") -> Params:
        """Suggest the architecture, the regularization and the learning rate."""
        return {
            "layers": [trial.suggest_categorical("width", [64, 128, 256])] * trial.suggest_int("depth", 1, 4),
            "roughness": trial.suggest_categorical("roughness", [0, 0.3, 1, 3]),
            "dropout": trial.suggest_float("dropout", 0, 0.4, step=0.05),
            "learning_rate": trial.suggest_float("learning_rate", 0.0007, 0.007, log=True),
            "weight_decay": trial.suggest_float("weight_decay", 0.01, 1, log=True),
        }

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Train the network."""
        return fit_on_standardized_target(self._train_network, data, context)

    def _train_network(self, data: TrainingData, context: FitContext) -> FittedModel:
        network = Network(
            data.features.preprocessor,
            [*self.layers, data.output_count],
            roughness=self.roughness,
            dropout=self.dropout,
            weight_decay=self.weight_decay,
            rng=context.create_rng(),
        )
        network.set_output_bias(convert_to_scores(data.target_mean, data.loss_name))
        inputs = network.layout.encode(data.features.source)  # every subset of the rows indexes these
        batch_size = get_batch_size(len(data))
        best_step_count = self._train_with_early_stopping(network, inputs, batch_size, data, context)

        trainer = MinibatchTrainer(network, inputs, data, batch_size)
        fine_tuning_step_count = math.ceil(FINE_TUNING_FRACTION * best_step_count)
        for step in range(fine_tuning_step_count):
            trainer.train_step(0.3 * self.learning_rate * (1 - step / fine_tuning_step_count))
        epoch_count = math.ceil((best_step_count + fine_tuning_step_count) * trainer.batch_size / len(data))
        frozen_network = network.freeze(network.optimizer.flat_parameters)
        return FittedNeuralNet(network.layout, frozen_network, data.loss_name, epoch_count)

    def _train_with_early_stopping(
        self, network: Network, inputs: NetworkInputs, batch_size: int, data: TrainingData, context: FitContext
    ) -> int:
        """Leave `network` at its moving average with the lowest validation loss, and return that step count."""
        steps_per_validation = math.ceil(self._get_max_step_count(len(data), batch_size) / VALIDATION_COUNT)
        train_data, validation_data = data.split_validation(max(8, len(data) // MAX_VALIDATION_ROW_COUNT), context.seed)
        trainer, optimizer = MinibatchTrainer(network, inputs, train_data, batch_size), network.optimizer
        deadline = context.with_time_fraction(0.75).deadline
        best_loss, best_parameters, best_validation = math.inf, optimizer.flat_average.copy(), 0
        for validation in range(1, VALIDATION_COUNT + 1):
            for _ in range(steps_per_validation):
                ema_window = min(optimizer.step_count / 5, 3 * steps_per_validation)
                warmup_factor = min(1, (optimizer.step_count + 1) / WARMUP_STEP_COUNT)
                trainer.train_step(self.learning_rate * warmup_factor, ema_decay=1 - 1 / (1 + ema_window))
            scores = network.freeze(optimizer.flat_average).compute_scores(inputs, validation_data.features.row_indices)
            loss = compute_mean_loss(validation_data, scores)
            if loss < best_loss:
                best_loss, best_parameters, best_validation = loss, optimizer.flat_average.copy(), validation
            if validation > 1.3 * best_validation + 4 or deadline.has_passed():
                break
        optimizer.flat_parameters[:] = best_parameters
        return best_validation * steps_per_validation

    def _get_max_step_count(self, row_count: int, batch_size: int) -> float:
        if self.epochs:
            return self.epochs * row_count / batch_size
        default_epoch_count = min(100, 5000 / math.sqrt(row_count), max(1, 4_000_000 / row_count))
        return max(default_epoch_count * row_count / batch_size, MIN_DEFAULT_STEP_COUNT)


@dataclass(frozen=True, eq=False)
class FittedNeuralNet:
    """A trained network. `epoch_count` includes the fine-tuning, and is rounded up."""

    layout: EmbeddingLayout
    network: FrozenNetwork
    loss_name: LossName
    epoch_count: int

    def predict(self, data: FoldData) -> FloatArray:
        """Return predictions of shape (row_count, output_count)."""
        scores = self.network.compute_scores(self.layout.encode(data), np.arange(len(data)))
        return convert_to_predictions(scores.astype(np.float64), self.loss_name)

    def summarize(self) -> FitSummary:
        """Return the epoch count."""
        return FitSummary(round_count=self.epoch_count)


class MinibatchTrainer:
    """Trains `network` on shuffled minibatches of `data`. `inputs` encodes `data.features.source`."""

    def __init__(self, network: Network, inputs: NetworkInputs, data: TrainingData, batch_size: int) -> None:
        self.network, self.inputs, self.data = network, inputs, data
        self.batch_size = min(batch_size, len(data))
        self.y = data.target.y.astype(np.float32)
        weights = get_normalized_weights(data.target)
        if weights is None:
            weights = np.ones(len(data))
        self.loss_weights = (weights / self.batch_size).astype(np.float32)[:, None]
        self.remaining_indices: IntArray = np.empty(0, dtype=int)

    def train_step(self, learning_rate: float, ema_decay: float = 0.0) -> None:
        """Update the network on the next minibatch."""
        if len(self.remaining_indices) < self.batch_size:
            self.remaining_indices = self.network.rng.permutation(len(self.y))
        batch_indices = self.remaining_indices[: self.batch_size]
        self.remaining_indices = self.remaining_indices[self.batch_size :]
        source_indices, loss_name = self.data.features.row_indices[batch_indices], self.data.loss_name

        scores = self.network.forward(self.inputs, source_indices)
        gradient = convert_to_predictions(scores, loss_name) - self.y[batch_indices]
        if loss_name == "absolute":
            gradient /= np.sqrt(gradient * gradient + np.float32(HUBER_DELTA**2))
        self.network.backward(self.inputs, source_indices, gradient * self.loss_weights[batch_indices])
        self.network.update_parameters(learning_rate, ema_decay)


def get_batch_size(row_count: int) -> int:
    """Return a power of two near the square root of `row_count`."""
    return int(np.clip(2 ** round(math.log2(row_count) / 2 + 0.5), 32, 512))


def compute_mean_loss(data: TrainingData, scores: FloatArray) -> float:
    """Return the weighted mean of `data.loss_name` for raw `scores` of shape (row_count, output_count)."""
    target = data.target
    if target.task.is_classification:
        loss = SoftmaxLoss(target) if data.loss_name == "multiclass" else LogisticLoss(target)
        return float(loss(scores.astype(np.float64))[0] / target.weight_sum)
    exponent = 1 if data.loss_name == "absolute" else 2
    return float(target.mean(np.abs(scores - target.y) ** exponent).sum())
