"""Kernels that read one cell: as plain text, or as a correctly rounded float64 by the Eisel-Lemire algorithm.

`characters` is a uint8 array that has a line break, and eight more bytes, after every cell. All arithmetic on
mantissas and positions is uint64, because numba converts a mix of signed and unsigned integers to float.
"""

# numba's types have no Python annotations.
# ruff: noqa: ANN401
# mypy: disable-error-code="assignment, call-arg, call-overload, import-untyped, no-any-return, operator, var-annotated"

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types, uint64
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from blendr.arrays.jit import COMPILE_OPTIONS

MAX_DIGIT_COUNT = 19  # any mantissa of this length fits in uint64
MAX_DECIMAL_EXPONENT = 280  # within it, no value is subnormal or infinite
FRACTION_BIT_COUNT = 52
EXPONENT_BIAS = 1023
ONE = np.uint64(1)
ZERO_CHARACTER = np.uint64(ord("0"))
EVERY_BYTE = np.uint64(0x0101010101010101)  # times a character, repeats it in a word
MINUS, PLUS, POINT, LOWER_E, UPPER_E, NINE, SPACE, QUOTE = b'-+.eE9 "'
POWERS_OF_TEN = 10 ** np.arange(9, dtype=np.uint64)

# LLVM inlines nested loops in less compile time than `jit_inline`. Reference counting would slow every call.
_jit_always_inlined: Callable[[Callable[..., Any]], Any] = njit(forceinline=True, _nrt=False, **COMPILE_OPTIONS)


def _normalize_power_of_five(exponent: int) -> tuple[int, int]:
    """Return the high and low words of the leading 128 bits of 5**exponent."""
    power = 5 ** abs(exponent)
    if exponent >= 0:
        value = power << 128
    else:
        # The reciprocal is rounded up, within the 128 bits if the power fits in one word.
        shift = power.bit_length() + 127 if power < 2**64 else 2 * power.bit_length() + 128
        value = 2**shift // power + 1
    return divmod(value >> (value.bit_length() - 128), 2**64)


POWERS_OF_FIVE = np.array(
    [_normalize_power_of_five(exponent) for exponent in range(-MAX_DECIMAL_EXPONENT, MAX_DECIMAL_EXPONENT + 1)],
    dtype=np.uint64,
)


def _define_multiply_high(context: Any, left: Any, right: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide_type = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide_type) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide_type(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate_code


def _get_word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())


def _define_load_word(context: Any, characters: Any, position: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_word_pointer(context, builder, signature, arguments), align=1)

    return types.uint64(characters, types.uint64), generate_code


def _define_store_word(context: Any, characters: Any, position: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_word_pointer(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return types.none(characters, types.uint64, types.uint64), generate_code


_multiply_high = intrinsic(_define_multiply_high)  # the upper 64 bits of a product
# A word is eight characters of a contiguous array, the first in its lowest byte.
_load_word = intrinsic(_define_load_word)
_store_word = intrinsic(_define_store_word)


@_jit_always_inlined
def _count_unflagged_bytes(flags: Any) -> Any:
    """Return how many bytes, from 0 to 8, precede the first one whose high bit is set."""
    return uint64(trailing_zeros(flags & EVERY_BYTE * uint64(0x80))) >> uint64(3)


@_jit_always_inlined
def _flag_character(word: Any, character: Any) -> Any:
    """Set the high bit of the first byte that equals `character`, and of no earlier byte."""
    differences = word ^ EVERY_BYTE * uint64(character)
    return (differences - EVERY_BYTE) & ~differences


@_jit_always_inlined
def copy_plain_text(characters: Any, position: Any, separator: Any, output: Any, offset: Any) -> Any:
    """Copy up to a separator, quote, control or non-ASCII character. Return the new `position` and `offset`."""
    while True:
        word = _load_word(characters, position)
        _store_word(output, offset, word)
        unprintable_flags = word | (word - EVERY_BYTE * uint64(SPACE))
        count = _count_unflagged_bytes(
            unprintable_flags | _flag_character(word, separator) | _flag_character(word, QUOTE)
        )
        position += count
        offset += count
        if count < uint64(8):
            return position, offset


@_jit_always_inlined
def _append_digits(characters: Any, position: Any, mantissa: Any) -> Any:
    """Return the position after a run of digits, and `mantissa` with them appended, modulo 2**64."""
    while True:
        digit = uint64(characters[position]) - ZERO_CHARACTER
        if digit > uint64(9):
            return position, mantissa
        mantissa = mantissa * uint64(10) + digit
        position += ONE


@_jit_always_inlined
def _combine_digits(digits: Any) -> Any:
    """Return the number whose eight decimal digits are the bytes of the word `digits`."""
    pairs = (digits * uint64(10) + (digits >> uint64(8))) & uint64(0x00FF00FF00FF00FF)
    quads = (pairs * uint64(100) + (pairs >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    return (quads & uint64(0xFFFF)) * uint64(10**4) + (quads >> uint64(32))


@_jit_always_inlined
def _append_digit_words(characters: Any, position: Any, mantissa: Any) -> Any:
    """Like `_append_digits`, but eight digits at a time, which is faster for long runs of varying length."""
    while True:
        word = _load_word(characters, position)
        digits = word - EVERY_BYTE * ZERO_CHARACTER
        count = _count_unflagged_bytes(digits | (word + EVERY_BYTE * uint64(0x7F - NINE)))
        if count < uint64(8):
            padded_digits = digits << uint64(8) << uint64(56) - uint64(8) * count  # one shift by 64 is undefined
            return position + count, mantissa * POWERS_OF_TEN[count] + _combine_digits(padded_digits)
        mantissa = mantissa * POWERS_OF_TEN[8] + _combine_digits(digits)
        position += uint64(8)


@_jit_always_inlined
def _round_to_bits(mantissa: Any, exponent: Any) -> Any:
    """Return the bits of the float64 that is nearest to a positive `mantissa` times 10**exponent."""
    zero_count = uint64(leading_zeros(mantissa))
    mantissa <<= zero_count
    power_index = uint64(exponent + MAX_DECIMAL_EXPONENT)
    high, low = _multiply_high(mantissa, POWERS_OF_FIVE[power_index, 0]), mantissa * POWERS_OF_FIVE[power_index, 0]
    if high & uint64(0x1FF) == uint64(0x1FF):  # a carry from the power's low word could reach the kept bits
        carry = _multiply_high(mantissa, POWERS_OF_FIVE[power_index, 1])
        low += carry
        high += uint64(low < carry)
    top_bit = high >> uint64(63)
    shift = top_bit + uint64(9)
    significand = high >> shift  # 53 bits, and one to round by
    if low <= ONE and -4 <= exponent <= 23 and significand & uint64(3) == ONE and significand << shift == high:
        significand -= ONE  # an exact tie rounds to even
    binary_exponent = ((217706 * exponent) >> 16) + 63 + np.int64(top_bit - zero_count)  # 217706 / 2**16 is log2(10)
    # The significand's leading bit adds 1 to the exponent field, or 2 if rounding has carried into it.
    return (uint64(binary_exponent + EXPONENT_BIAS - 1) << uint64(FRACTION_BIT_COUNT)) + ((significand + ONE) >> ONE)


@_jit_always_inlined
def parse_decimal(characters: Any, position: Any) -> Any:
    """Return the position after a number such as `-1.5e-3`, its float64 bits, and whether it is supported."""
    is_negative = characters[position] == MINUS
    start = position + uint64(is_negative)
    position, mantissa = _append_digits(characters, start, uint64(0))
    is_supported = position > start
    digit_count, exponent = np.int64(position - start), 0
    if characters[position] == POINT:
        fraction_start = position + ONE
        position, mantissa = _append_digit_words(characters, fraction_start, mantissa)
        position, mantissa = _append_digits(characters, position, mantissa)
        exponent = np.int64(fraction_start - position)
        digit_count -= exponent
    while digit_count > MAX_DIGIT_COUNT and (characters[start] == ZERO_CHARACTER or characters[start] == POINT):
        digit_count -= characters[start] == ZERO_CHARACTER
        start += ONE
    if characters[position] == LOWER_E or characters[position] == UPPER_E:
        sign = characters[position + ONE]
        start = position + ONE + uint64(sign in (MINUS, PLUS))
        position, magnitude = _append_digits(characters, start, uint64(0))
        is_supported &= start < position < start + uint64(4)
        exponent += -np.int64(magnitude) if sign == MINUS else np.int64(magnitude)
    is_supported &= digit_count <= MAX_DIGIT_COUNT and -MAX_DECIMAL_EXPONENT <= exponent <= MAX_DECIMAL_EXPONENT
    bits = _round_to_bits(mantissa, exponent) if is_supported and mantissa else uint64(0)
    return position, bits | uint64(is_negative) << uint64(63), is_supported
