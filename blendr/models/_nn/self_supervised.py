"""Networks that also learn to predict their feature columns. Inference is that of a plain `Network`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.features.fold_data import LabeledFoldData
from blendr.models._nn.adam import Adam
from blendr.models._nn.column_classes import ColumnClasses
from blendr.models._nn.embeddings import NetworkInputs
from blendr.models._nn.network import Network
from blendr.typing import BoolArray, FloatArray, IntArray

MASK_FRACTION = 0.3
UNMASKING_FRACTION = 0.25  # of the steps, over which masking falls to 0: inference masks nothing


class SelfSupervisedNetwork(Network):
    """A network whose second-last hidden layer also predicts the columns. A subclass hides each from its prediction.

    Parameters
    ----------
    data : LabeledFoldData
        `forward` takes indices of its rows.
    layer_sizes : sequence of int
        The units of at least two hidden layers, and then the number of outputs.
    column_weight : float
        The weight of the columns' mean log loss, relative to the target's loss.
    roughness, dropout, weight_decay, rng
        As in `Network`.

    Attributes
    ----------
    classes : ColumnClasses
    head : Adam
        Optimizes the weights and the bias that map the hidden units to the logits of the classes.
    remaining_fraction : float
        Of the training steps. The caller updates it.
    """

    default_epoch_count: ClassVar[int]
    # Many columns train a category's embedding, so it can be larger and less regularized.
    high_cardinality_slot_count = 4
    high_cardinality_weight_decay = 3

    def __init__(
        self,
        data: LabeledFoldData,
        layer_sizes: Sequence[int],
        column_weight: float,
        *,
        roughness: float,
        dropout: float,
        weight_decay: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(
            data.preprocessor, layer_sizes, roughness=roughness, dropout=dropout, weight_decay=weight_decay, rng=rng
        )
        self.classes = ColumnClasses.from_fold(data)
        class_count = self.classes.bounds[-1]
        self.head = Adam([np.zeros((layer_sizes[-3], class_count)), np.zeros(class_count)], [1, 1], [weight_decay, 0])
        self.remaining_fraction = 1.0
        self._head_layer = len(layer_sizes) - 2  # whose input the head reads
        self._cell_weight = column_weight / max(len(self.classes.names), 1)
        self._row_indices: IntArray = np.empty(0, dtype=int)
        self._initialize_masks(self.layout.list_input_sources(data.preprocessor))

    def _initialize_masks(self, input_sources: list[str | None]) -> None:
        """Prepare to hide columns, given the column that each input of the first layer is computed from."""
        raise NotImplementedError

    def _differentiate_column_loss(self, scores: FloatArray) -> None:
        """Replace the result of `compute_class_scores` with the gradient of the columns' loss."""
        raise NotImplementedError

    def _embed_batch(self, inputs: NetworkInputs, row_indices: IntArray) -> FloatArray:
        self._row_indices = row_indices
        return super()._embed_batch(inputs, row_indices)

    def compute_class_scores(self) -> FloatArray:
        """Return the logits, of shape (row_count, class_count), for the rows of the last `forward` call."""
        weights, bias = self.head.parameters
        return self._layer_inputs[self._head_layer] @ weights + bias

    def _backpropagate_layer(self, layer: int, output_gradient: FloatArray) -> FloatArray:
        gradient = super()._backpropagate_layer(layer, output_gradient)
        if layer == self._head_layer:
            score_gradient = self.compute_class_scores()
            self._differentiate_column_loss(score_gradient)
            np.matmul(self._layer_inputs[layer].T, score_gradient, out=self.head.gradients[0])
            score_gradient.sum(axis=0, out=self.head.gradients[1])
            gradient += score_gradient @ self.head.parameters[0].T
        return gradient

    def update_parameters(self, learning_rate: float, ema_decay: float) -> None:
        """Also update `head`."""
        super().update_parameters(learning_rate, ema_decay)
        self.head.step(learning_rate)


class MaskedNetwork(SelfSupervisedNetwork):
    """Replaces the inputs of random cells with constants, and predicts those cells from the rest of their row."""

    default_epoch_count = 8

    def _initialize_masks(self, input_sources: list[str | None]) -> None:
        source_indices = {
            name: index for index, name in enumerate(dict.fromkeys([*self.classes.names, *input_sources]))
        }
        self._input_columns = np.array([source_indices[name] for name in input_sources])
        self._mask_values = self.rng.normal(0, 0.3, len(input_sources)).astype(np.float32)
        self.cell_mask: BoolArray = np.empty((0, len(source_indices)), dtype=bool)

    def _embed_batch(self, inputs: NetworkInputs, row_indices: IntArray) -> FloatArray:
        activations = super()._embed_batch(inputs, row_indices)
        draws = self.rng.random((len(row_indices), self.cell_mask.shape[1]), np.float32)
        self.cell_mask = draws < MASK_FRACTION * min(1, self.remaining_fraction / UNMASKING_FRACTION)
        _replace_masked_inputs(activations, self.cell_mask, self._input_columns, self._mask_values)
        return activations

    def _differentiate_column_loss(self, scores: FloatArray) -> None:
        scale = self._cell_weight / MASK_FRACTION / len(scores)
        self.classes.differentiate_loss(scores, self._row_indices, self.cell_mask, scale)

    def _backpropagate_layer(self, layer: int, output_gradient: FloatArray) -> FloatArray:
        gradient = super()._backpropagate_layer(layer, output_gradient)
        if layer == 0:
            _replace_masked_inputs(gradient, self.cell_mask, self._input_columns, np.zeros_like(self._mask_values))
        return gradient


class AutoregressiveNetwork(SelfSupervisedNetwork):
    """Predicts each column from those before it in a random order, all in one pass, by masking weights as MADE does.

    Every unit has a degree, and reads only units of at most that degree. An input has the degree of its column, so
    the units of a lower degree do not depend on that column.
    """

    default_epoch_count = 4

    def _initialize_masks(self, input_sources: list[str | None]) -> None:
        names = self.classes.names
        self.column_degrees = self.rng.permutation(len(names)) + 1
        degrees_by_name: dict[str | None, int] = dict(zip(names, self.column_degrees, strict=True))
        layer_weights = self.parameters.weights[: self._head_layer]
        # A column that is not predicted has degree 0, so it informs every prediction.
        degrees = [np.array([degrees_by_name.get(name, 0) for name in input_sources])]
        # From the highest degree down, so that even a narrow layer passes every column on to the target.
        degrees += [len(names) - np.arange(weights.shape[1]) % (len(names) + 1) for weights in layer_weights]
        self._weight_masks = [(inputs[:, None] <= outputs).astype(np.float32) for inputs, outputs in pairwise(degrees)]
        for weights, mask in zip(layer_weights, self._weight_masks, strict=True):
            weights *= mask * np.sqrt(len(mask) / np.maximum(mask.sum(axis=0), 1))  # keeps each unit's variance
        class_degrees = np.repeat(self.column_degrees, np.diff(self.classes.bounds))
        self._head_mask = (degrees[-1][:, None] < class_degrees).astype(np.float32)

    def _differentiate_column_loss(self, scores: FloatArray) -> None:
        cell_mask = np.ones((len(scores), len(self.classes.names)), dtype=bool)
        self.classes.differentiate_loss(scores, self._row_indices, cell_mask, self._cell_weight / len(scores))

    def update_parameters(self, learning_rate: float, ema_decay: float) -> None:
        """Discard the gradients of the masked weights first."""
        for gradient, mask in zip(self.gradients.weights, self._weight_masks, strict=False):
            gradient *= mask
        self.head.gradients[0] *= self._head_mask
        super().update_parameters(learning_rate, ema_decay)


@jit_kernel
def _replace_masked_inputs(
    inputs: FloatArray, cell_mask: BoolArray, input_columns: IntArray, values: FloatArray
) -> None:
    for i in range(len(inputs)):
        for j in range(len(values)):
            inputs[i, j] = values[j] if cell_mask[i, input_columns[j]] else inputs[i, j]
