"""How kernels are compiled, and the bit tricks that let their loops vectorize."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

# Kernels only ever see finite values, so fastmath is safe.
COMPILE_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
jit_inline: Callable[[Callable[..., Any]], Any] = njit(inline="always", **COMPILE_OPTIONS)


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, without the GIL, and cache the result on disk where possible."""
    try:
        return njit(function, nogil=True, cache=True, **COMPILE_OPTIONS)
    except RuntimeError:  # numba found no writable cache directory
        return njit(function, nogil=True, **COMPILE_OPTIONS)


def _make_bitcast(source_type: Any, result_type: Any) -> Any:
    """Return a numba intrinsic that reinterprets the bits of a `source_type` value as `result_type`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result_type))

    return intrinsic(lambda context, value: (result_type(source_type), generate_code))


double_to_bits = _make_bitcast(types.float64, types.int64)
_bits_to_double = _make_bitcast(types.int64, types.float64)
_float_to_bits = _make_bitcast(types.float32, types.int32)
_bits_to_float = _make_bitcast(types.int32, types.float32)

FLOAT32_SQRT_HALF_BITS, FLOAT32_MANTISSA_BIT_COUNT = 0x3F3504F3, 23
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD  # of float64 sqrt(1/2)
MANTISSA_BIT_COUNT = 52
EXPONENT_BIAS = 1023
MIN_EXPONENT = -300.0  # far above underflow, because products of subnormal numbers are slow
LOG_TWO = 0.6931471805599453


@jit_inline
def compute_fast_log(value: Any) -> Any:
    """Compute the logarithm of a positive normal float64 to about 1e-14, with no call into libm."""
    value_bits = double_to_bits(value)
    # value = mantissa * 2**exponent, with the mantissa in [sqrt(1/2), sqrt(2)).
    exponent = (value_bits - SQRT_HALF_BITS) >> MANTISSA_BIT_COUNT
    mantissa = _bits_to_double(value_bits - (exponent << MANTISSA_BIT_COUNT))
    # log(mantissa) = 2 * atanh(ratio), by its Taylor series.
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    tail = 2 / 9 + square * (2 / 11 + square * (2 / 13 + square * (2 / 15)))
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * tail)))
    return np.int32(exponent) * LOG_TWO + ratio * series


@jit_inline
def compute_fast_exp(value: Any) -> Any:
    """Return exp(max(value, MIN_EXPONENT)) for `value` <= 0, with a relative error below 1e-13."""
    value = max(value, MIN_EXPONENT)
    power = np.floor(value * (1 / LOG_TWO) + 0.5)
    x = value - power * LOG_TWO
    # The Taylor series, in two halves that the CPU can evaluate at the same time.
    low = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    high = 1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x * (1 / 362880 + x * (1 / 3628800 + x * (1 / 39916800)))))
    cube = x * x * x
    scale = _bits_to_double((np.int64(np.int32(power)) + EXPONENT_BIAS) << MANTISSA_BIT_COUNT)
    return (low + cube * cube * high) * scale


@jit_inline
def compute_fast_log32(value: Any) -> Any:
    """Like `compute_fast_log`, for a float32: to about 1e-7, and three times as fast."""
    value_bits = _float_to_bits(value)
    exponent = np.int32(np.int32(value_bits - np.int32(FLOAT32_SQRT_HALF_BITS)) >> np.int32(FLOAT32_MANTISSA_BIT_COUNT))
    mantissa = _bits_to_float(np.int32(value_bits - np.int32(exponent << np.int32(FLOAT32_MANTISSA_BIT_COUNT))))
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio
    series = np.float32(2) + square * (np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7)))
    return np.float32(exponent) * np.float32(LOG_TWO) + ratio * series
