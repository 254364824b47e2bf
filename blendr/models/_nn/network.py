"""A multilayer perceptron with embeddings of numbers and categories, in numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.features.preprocessor import Preprocessor
from blendr.models._nn.adam import Adam
from blendr.models._nn.embeddings import (
    EMBEDDING_SIZE,
    KNOT_COUNT,
    EmbeddingLayout,
    NetworkInputs,
    backpropagate_embedding,
    embed_rows,
)
from blendr.typing import FloatArray, IntArray

# A number's embedding is a sum of cosines of its quantile. High frequencies are damped, which keeps it smooth.
COSINE_COUNT = 24
MAX_EMBEDDED_NUMBER_COUNT = 32
DROPOUT_MASK_SIZE = 2**18  # each row uses a random window of one precomputed mask
BLOCK_ROW_COUNT = 1024


class Parameters(NamedTuple):
    """The parameters of a `Network`, or their gradients."""

    input_scales: FloatArray  # (column_count,)
    cosine_coefficients: FloatArray  # (embedded_number_count, COSINE_COUNT, EMBEDDING_SIZE)
    category_embeddings: FloatArray  # (category_entry_count, EMBEDDING_SIZE)
    weights: list[FloatArray]  # per layer: (input_size, output_size)
    biases: list[FloatArray]  # per layer: (output_size,)

    @classmethod
    def from_arrays(cls, arrays: list[FloatArray]) -> Self:
        """Group a flat list of arrays, in the order of the fields."""
        input_scales, cosine_coefficients, category_embeddings, *layer_arrays = arrays
        layer_count = len(layer_arrays) // 2
        weights, biases = layer_arrays[:layer_count], layer_arrays[layer_count:]
        return cls(input_scales, cosine_coefficients, category_embeddings, weights, biases)


@dataclass(frozen=True, eq=False)
class FrozenNetwork:
    """The parameters that inference needs. `table` has shape (table_size, EMBEDDING_SIZE)."""

    input_scales: FloatArray
    table: FloatArray
    weights: list[FloatArray]
    biases: list[FloatArray]

    def compute_scores(self, inputs: NetworkInputs, row_indices: IntArray) -> FloatArray:
        """Return the raw scores, of shape (row_count, output_count), of the rows at `row_indices`."""
        blocks = np.array_split(row_indices, len(row_indices) // BLOCK_ROW_COUNT + 1)
        return np.vstack([self._compute_block_scores(inputs, block) for block in blocks])

    def _compute_block_scores(self, inputs: NetworkInputs, row_indices: IntArray) -> FloatArray:
        activations: FloatArray = embed_rows(row_indices, *inputs, self.input_scales, self.table)
        for weights, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            activations = activations @ weights
            _activate(activations, bias, np.ones_like(bias), np.zeros_like(row_indices))
        return activations @ self.weights[-1] + self.biases[-1]


class Network:
    """A network in training, with its optimizer.

    Parameters
    ----------
    preprocessor : Preprocessor
    layer_sizes : sequence of int
        The units of each hidden layer, and then the number of outputs.
    roughness, dropout, weight_decay : float
        As in `NeuralNet`.
    rng : numpy.random.Generator
        Draws the initial parameters and the dropout masks.
    """

    high_cardinality_slot_count: ClassVar[int] = 1
    # Relative; without it, the embedding of a rare category memorizes its rows.
    high_cardinality_weight_decay: ClassVar[float] = 20

    def __init__(
        self,
        preprocessor: Preprocessor,
        layer_sizes: Sequence[int],
        *,
        roughness: float,
        dropout: float,
        weight_decay: float,
        rng: np.random.Generator,
    ) -> None:
        self.rng = rng
        max_number_count = MAX_EMBEDDED_NUMBER_COUNT if roughness else 0
        self.layout = EmbeddingLayout.from_preprocessor(
            preprocessor, max_number_count, self.high_cardinality_slot_count
        )
        frequencies = np.arange(1, COSINE_COUNT + 1)
        amplitudes = roughness / np.sqrt(frequencies**2 + 4.0)
        angles = np.pi * np.outer(np.linspace(0, 1, KNOT_COUNT), frequencies)
        self._cosines = (np.cos(angles) * amplitudes).astype(np.float32)

        self.optimizer = self._create_optimizer(preprocessor.feature_importances, layer_sizes, weight_decay)
        self.parameters = Parameters.from_arrays(self.optimizer.parameters)
        self.gradients = Parameters.from_arrays(self.optimizer.gradients)
        self._table_gradient = np.zeros((self.layout.table_size, EMBEDDING_SIZE), dtype=np.float32)
        self._dropout_mask = ((rng.random(DROPOUT_MASK_SIZE) >= dropout) / (1 - dropout)).astype(np.float32)
        self._layer_inputs: list[FloatArray] = []
        self._activation_derivatives: list[FloatArray] = []

    def _create_optimizer(self, importances: FloatArray, layer_sizes: Sequence[int], weight_decay: float) -> Adam:
        sizes = [len(importances) + self.layout.slot_count * EMBEDDING_SIZE, *layer_sizes]
        weights = [self.rng.normal(0, np.sqrt(1.5 / fan_in), (fan_in, fan_out)) for fan_in, fan_out in pairwise(sizes)]
        weights[-1] *= 0.1
        input_scales = np.clip(np.sqrt(importances * len(importances)), 0.1, 3)
        number_count = len(self.layout.number_indices)
        cosine_coefficients = self.rng.normal(0, 0.03, (number_count, COSINE_COUNT, EMBEDDING_SIZE))
        category_entry_count = self.layout.table_size - number_count * KNOT_COUNT
        category_embeddings = self.rng.normal(0, 0.05, (category_entry_count, EMBEDDING_SIZE))
        is_high_cardinality = self.layout.high_cardinality_mask[-category_entry_count:, None]
        category_weight_decays = np.where(is_high_cardinality, self.high_cardinality_weight_decay, 3) * weight_decay
        # (initial values, relative learning rate, weight decay)
        groups: list[tuple[FloatArray, float, float | FloatArray]] = [
            (input_scales, 6, weight_decay),
            (cosine_coefficients, 10, 3 * weight_decay),
            (category_embeddings, 3, category_weight_decays),
            *((layer_weights, 1, weight_decay) for layer_weights in weights),
            *((np.zeros(size), 1, 0) for size in layer_sizes),
        ]
        initial_values, learning_rates, weight_decays = zip(*groups, strict=True)
        return Adam(initial_values, learning_rates, weight_decays)

    def set_output_bias(self, scores: FloatArray) -> None:
        """Set the last layer's bias, of shape (output_count,), and its moving average."""
        self.parameters.biases[-1][:] = scores
        self.optimizer.flat_average[-len(scores) :] = scores

    def _build_table(self, parameters: Parameters) -> FloatArray:
        number_embeddings = (self._cosines @ parameters.cosine_coefficients).reshape(-1, EMBEDDING_SIZE)
        return np.concatenate([number_embeddings, parameters.category_embeddings])

    def freeze(self, flat_parameters: FloatArray) -> FrozenNetwork:
        """Return a network for inference with a copy of `flat_parameters`, of shape (parameter_count,)."""
        parameters = Parameters.from_arrays(self.optimizer.unflatten(flat_parameters.copy()))
        table = self._build_table(parameters)
        return FrozenNetwork(parameters.input_scales, table, parameters.weights, parameters.biases)

    def forward(self, inputs: NetworkInputs, row_indices: IntArray) -> FloatArray:
        """Return a minibatch's raw scores under dropout, and keep what `backward` needs."""
        parameters = self.parameters
        activations = self._embed_batch(inputs, row_indices)
        self._layer_inputs, self._activation_derivatives = [activations], []
        for weights, bias in zip(parameters.weights[:-1], parameters.biases[:-1], strict=True):
            activations = activations @ weights
            mask_offsets = self.rng.integers(DROPOUT_MASK_SIZE - len(bias), size=len(row_indices))
            self._activation_derivatives.append(_activate(activations, bias, self._dropout_mask, mask_offsets))
            self._layer_inputs.append(activations)
        return self._layer_inputs[-1] @ parameters.weights[-1] + parameters.biases[-1]

    def _embed_batch(self, inputs: NetworkInputs, row_indices: IntArray) -> FloatArray:
        table = self._build_table(self.parameters)
        return np.asarray(embed_rows(row_indices, *inputs, self.parameters.input_scales, table))

    def backward(self, inputs: NetworkInputs, row_indices: IntArray, score_gradient: FloatArray) -> None:
        """Fill `gradients`, given the loss's gradient with respect to the result of the last `forward` call."""
        gradients, gradient = self.gradients, score_gradient
        for layer in reversed(range(len(self.parameters.weights))):
            gradient = self._backpropagate_layer(layer, gradient)
            if layer > 0:
                gradient *= self._activation_derivatives[layer - 1]
        backpropagate_embedding(row_indices, *inputs, gradient, gradients.input_scales, self._table_gradient)
        number_entry_count = len(self.layout.number_indices) * KNOT_COUNT
        knot_gradient = self._table_gradient[:number_entry_count].reshape(-1, KNOT_COUNT, EMBEDDING_SIZE)
        gradients.cosine_coefficients[:] = self._cosines.T @ knot_gradient
        gradients.category_embeddings[:] = self._table_gradient[number_entry_count:]

    def _backpropagate_layer(self, layer: int, output_gradient: FloatArray) -> FloatArray:
        """Fill the gradients of the weights and the bias of `layer`, and return that of its input."""
        np.matmul(self._layer_inputs[layer].T, output_gradient, out=self.gradients.weights[layer])
        output_gradient.sum(axis=0, out=self.gradients.biases[layer])
        return output_gradient @ self.parameters.weights[layer].T

    def update_parameters(self, learning_rate: float, ema_decay: float) -> None:
        """Take one step of the optimizer along `gradients`."""
        self.optimizer.step(learning_rate, ema_decay)


@jit_kernel
def _activate(
    activations: FloatArray, bias: FloatArray, dropout_mask: FloatArray, mask_offsets: IntArray
) -> FloatArray:
    """Apply the bias, the activation function and dropout in place, and return the derivatives.

    The function is like SiLU, with an algebraic sigmoid in place of the exponential one.
    """
    derivatives = np.empty_like(activations)
    half, one = np.float32(0.5), np.float32(1)
    for i in range(len(activations)):
        row, row_derivatives = activations[i], derivatives[i]
        mask = dropout_mask[mask_offsets[i] : mask_offsets[i] + len(bias)]
        for j in range(len(bias)):
            x = row[j] + bias[j]
            inverse_norm = one / np.sqrt(x * x + one)
            sigmoid = half + half * x * inverse_norm
            row[j] = x * sigmoid * mask[j]
            row_derivatives[j] = (sigmoid + half * x * inverse_norm * inverse_norm * inverse_norm) * mask[j]
    return derivatives
