"""A parser for the CSV that programs write: ASCII, without quotes or missing predictions.

It reads predictions as numbers in one pass, several times as fast as Arrow's parser followed by a cast, and gives
the same values. Arrow reads every other file.
"""

import re

import numpy as np
import pyarrow as pa

from blendr.arrays.jit import jit_kernel
from blendr.importing.cell_parsing import ONE, copy_plain_text, parse_decimal
from blendr.tables.csv_dialect import PROBE_BYTES, PROBE_LINE_COUNT
from blendr.typing import AnyArray, BoolArray, IntArray

MIN_BODY_BYTES = 2**20  # below this, loading the kernel costs more than it saves
CHUNK_BYTES = 2**19  # a chunk and its output stay in the CPU cache
PADDING_BYTES = 16  # for a final line break, and for reads and writes of eight characters
MAX_COLUMN_COUNT = 1000
FRACTION_PATTERN = re.compile(rb"-?\d+\.\d{4,}([eE][-+]?\d+)?")  # its point cannot be a thousands separator
LINE_FEED, CARRIAGE_RETURN = b"\n\r"


def parse_plain_csv(body: pa.Buffer, separator: str, names: list[str]) -> pa.Table | None:
    """Return the columns of fractions as float64 and the others as text; None if `body` is small or not plain."""
    if len(body) < MIN_BODY_BYTES or len(names) > MAX_COLUMN_COUNT or not separator.isascii():
        return None
    float_mask = _find_fraction_columns(body, separator, len(names))
    if not float_mask.any():
        return None
    float_count, text_count = np.count_nonzero(float_mask), np.count_nonzero(~float_mask)
    max_row_count = CHUNK_BYTES // len(names) + 1
    characters = np.zeros(CHUNK_BYTES + PADDING_BYTES, np.uint8)
    bits = np.empty((float_count, max_row_count), np.uint64)
    offsets = np.zeros((text_count, max_row_count + 1), np.int32)
    texts = np.empty((text_count, len(characters)), np.uint8)

    float_chunks: list[list[pa.Array]] = [[] for _ in range(float_count)]
    text_chunks: list[list[pa.Array]] = [[] for _ in range(text_count)]
    remaining = np.frombuffer(body, np.uint8)
    while len(remaining):
        length = min(len(remaining), CHUNK_BYTES)
        characters[:length] = remaining[:length]
        if length == len(remaining):
            characters[length] = LINE_FEED
            length += 1
        parsed_bytes, row_count = _parse_lines(characters, length, ord(separator), float_mask, bits, offsets, texts)
        if not parsed_bytes:
            return None
        remaining = remaining[parsed_bytes:]
        for chunks, column_bits in zip(float_chunks, bits, strict=True):
            chunks.append(pa.Array.from_buffers(pa.float64(), row_count, [None, _copy_array(column_bits[:row_count])]))
        for chunks, column_offsets, text in zip(text_chunks, offsets, texts, strict=True):
            buffers = _copy_array(column_offsets[: row_count + 1]), _copy_array(text[: column_offsets[row_count]])
            chunks.append(pa.StringArray.from_buffers(row_count, *buffers))
    columns = [pa.chunked_array((float_chunks if is_float else text_chunks).pop(0)) for is_float in float_mask]
    return pa.table(columns, names)


def _find_fraction_columns(body: pa.Buffer, separator: str, column_count: int) -> BoolArray:
    lines = body[:PROBE_BYTES].to_pybytes().splitlines()[:PROBE_LINE_COUNT]
    rows = [cells for line in lines if len(cells := line.split(separator.encode())) == column_count]
    return np.array([any(FRACTION_PATTERN.fullmatch(cells[index]) for cells in rows) for index in range(column_count)])


def _copy_array(values: AnyArray) -> pa.Buffer:
    """Copy `values` to Arrow's memory pool, which reuses its pages from one file to the next."""
    buffer = pa.allocate_buffer(values.nbytes)
    np.frombuffer(buffer, values.dtype)[:] = values
    return buffer


@jit_kernel
def _parse_lines(
    characters: AnyArray,
    length: int,
    separator: int,
    float_mask: BoolArray,
    bits: AnyArray,
    offsets: IntArray,
    texts: AnyArray,
) -> tuple[int, int]:
    """Parse the complete lines of `characters[:length]`. Return their byte and row counts; zeros if one is not plain.

    `bits` has a row for each float column. `offsets` and `texts` have one for each text column, in Arrow's layout.
    """
    while length and characters[length - 1] != LINE_FEED:
        length -= 1
    position, row, last_column = np.uint64(0), np.uint64(0), len(float_mask) - 1
    while position < np.uint64(length):
        if characters[position] == LINE_FEED or characters[position] == CARRIAGE_RETURN:  # between rows
            position += ONE
            continue
        float_index = text_index = np.uint64(0)
        for column in range(last_column + 1):
            if float_mask[column]:
                position, value_bits, is_supported = parse_decimal(characters, position)
                if not is_supported:
                    return 0, 0
                bits[float_index, row] = value_bits
                float_index += ONE
            else:
                text_start = text_index * np.uint64(texts.shape[1])
                offset = text_start + np.uint64(offsets[text_index, row])
                position, offset = copy_plain_text(characters, position, separator, texts, offset)
                offsets[text_index, row + ONE] = offset - text_start
                text_index += ONE
            is_line_end = characters[position] == LINE_FEED or characters[position] == CARRIAGE_RETURN
            if not (is_line_end if column == last_column else characters[position] == separator):
                return 0, 0
            position += ONE
        row += ONE
    return length, np.int64(row)  # type: ignore[return-value]
