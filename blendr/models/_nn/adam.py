"""The Adam optimizer with decoupled weight decay, over one flat vector of parameters."""

from collections.abc import Sequence

import numpy as np

from blendr.arrays.jit import jit_kernel
from blendr.typing import FloatArray

BETA1 = 0.9
BETA2 = 0.98
EPSILON = 1e-8
GRADIENT_OFFSET = 1e-15  # keeps the moments of unused parameters above the subnormal range, which is slow


class Adam:
    """Updates several arrays of parameters as one float32 vector.

    Parameters
    ----------
    initial_values : sequence of ndarray
    learning_rates : sequence of float
        One value per array.
    weight_decays : sequence of float or ndarray
        For each array, values that broadcast to its shape.

    Attributes
    ----------
    flat_parameters, flat_average : ndarray of shape (parameter_count,)
        The current values, and their exponential moving average.
    parameters, gradients : list of ndarray
        Views in the shapes of `initial_values`. The caller fills `gradients` before each `step`.
    """

    def __init__(
        self,
        initial_values: Sequence[FloatArray],
        learning_rates: Sequence[float],
        weight_decays: Sequence[float | FloatArray],
    ) -> None:
        self._shapes = [values.shape for values in initial_values]
        self._sizes = [values.size for values in initial_values]
        self._learning_rates = np.repeat(np.array(learning_rates, np.float32), self._sizes)
        self._weight_decays = np.concatenate(
            list(map(np.broadcast_to, weight_decays, self._shapes)), axis=None, dtype=np.float32
        )
        self.flat_parameters = np.concatenate([values.ravel() for values in initial_values], dtype=np.float32)
        self.flat_average = self.flat_parameters.copy()
        self._flat_gradient = np.zeros_like(self.flat_parameters)
        self._first_moment = np.zeros_like(self.flat_parameters)
        self._second_moment = np.zeros_like(self.flat_parameters)
        self.parameters = self.unflatten(self.flat_parameters)
        self.gradients = self.unflatten(self._flat_gradient)
        self.step_count = 0

    def unflatten(self, flat_values: FloatArray) -> list[FloatArray]:
        """Return views of `flat_values`, of shape (parameter_count,), in the shapes of the parameters."""
        segments = np.split(flat_values, np.cumsum(self._sizes)[:-1])
        return [segment.reshape(shape) for segment, shape in zip(segments, self._shapes, strict=True)]

    def step(self, learning_rate_scale: float = 1.0, ema_decay: float = 0.0) -> None:
        """Update the parameters at `learning_rate_scale` times their rates, and then their moving average."""
        self.step_count += 1
        bias_correction = np.sqrt(1 - BETA2**self.step_count) / (1 - BETA1**self.step_count)
        _update_parameters(
            self.flat_parameters,
            self._flat_gradient,
            self._first_moment,
            self._second_moment,
            self.flat_average,
            self._learning_rates,
            self._weight_decays,
            np.float32(learning_rate_scale * bias_correction),
            np.float32(1 - ema_decay),
        )


@jit_kernel
def _update_parameters(
    parameters: FloatArray,
    gradients: FloatArray,
    first_moment: FloatArray,
    second_moment: FloatArray,
    average: FloatArray,
    learning_rates: FloatArray,
    weight_decays: FloatArray,
    step_size: float,
    ema_rate: float,
) -> None:
    for i in range(len(parameters)):
        gradient = gradients[i] + np.float32(GRADIENT_OFFSET)
        first_moment[i] += np.float32(1 - BETA1) * (gradient - first_moment[i])
        second_moment[i] += np.float32(1 - BETA2) * (gradient * gradient - second_moment[i])
        direction = first_moment[i] / (np.sqrt(second_moment[i]) + np.float32(EPSILON))
        parameters[i] -= step_size * learning_rates[i] * (direction + weight_decays[i] * parameters[i])
        average[i] += ema_rate * (parameters[i] - average[i])
