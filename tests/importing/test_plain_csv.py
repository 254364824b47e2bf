"""The fast parser gives Python's floats and Arrow's cells, or declines the file."""

import decimal

import numpy as np
import pyarrow as pa
import pytest

from blendr.importing import plain_csv
from blendr.importing.plain_csv import parse_plain_csv
from blendr.tables.table_file import TableFile

ROWS = "".join(f"{index:03},0.{index}2345,label {index % 3}\n" for index in range(60))


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(plain_csv, "MIN_BODY_BYTES", 0)
    monkeypatch.setattr(plain_csv, "CHUNK_BYTES", 500)


def parse_text(text, column_count):
    return parse_plain_csv(pa.py_buffer(text.encode()), ",", [str(index) for index in range(column_count)])


def test_numbers_are_rounded_like_python_floats(monkeypatch):
    monkeypatch.setattr(plain_csv, "CHUNK_BYTES", 2**16)
    rng = np.random.default_rng(0)
    values = np.append(rng.random(5000), rng.normal(size=5000) * 10.0 ** rng.integers(-250, 250, 5000))
    cells = ["0.12345", "0", "-0.0", "7.", "1E+5", "0.00000000000000000000123", "9999999999999999999"]
    cells += [format(value, spec) for value in values.tolist() for spec in ("", ".18e", ".6g")]
    for value in values:  # the nearest 19 digits to a tie between two floats
        cells.append(f"{(decimal.Decimal(value) + decimal.Decimal(np.nextafter(value, 0))) / 2:.18e}")
    for integer in rng.integers(2**53, 2**54, 2000).tolist():  # an odd one is an exact tie
        cells += [str(integer), f"{integer // 2}.5", f"{integer // 5 | 1}e1"]
    cells += [f"{2**exponent - 1}" for exponent in range(1, 64)]  # rounding carries into the exponent
    parsed = parse_text("\n".join(cells), 1)[0].to_numpy()
    np.testing.assert_array_equal(parsed.view(np.uint64), np.array([float(cell) for cell in cells]).view(np.uint64))


@pytest.mark.parametrize(
    "line",
    [
        *(f"1,{cell},a" for cell in ("", "nan", "inf", "-", "1e", "1e999", "1e-320", "1.2.3", " 1", "5%", "1" * 20)),
        *('"1",0.5,a', "é,0.5,a", "1,0.5", "1,0.5,a,b", f"1,0.5,{'a' * 600}"),
    ],
)
def test_file_with_an_unusual_line_is_declined(line):
    assert parse_text(f"{ROWS}{line}\n{ROWS}", 3) is None


@pytest.mark.parametrize(
    "text",
    [ROWS, ROWS.rstrip(), ROWS.replace("\n", "\r\n"), f"{ROWS}\n\n{ROWS}\n", f"{ROWS},1.0,\n", ROWS.replace(",", "\t")],
)
def test_table_equals_that_of_the_general_parser(text, tmp_path):
    path = tmp_path / "oof.csv"
    path.write_bytes((("id\tpred\tlabel\n" if "\t" in text else "id,pred,label\n") + text).encode())
    table, expected = TableFile(path, parse_body=parse_plain_csv), TableFile(path)
    assert table.read_column("pred").type == pa.float64()
    np.testing.assert_array_equal(table.read_numbers("pred"), expected.read_numbers("pred"))
    for name in ("id", "label", "pred"):
        assert table.read_text(name).equals(expected.read_text(name))


def test_float_column_still_decides_the_decimal_mark_of_another(tmp_path):
    path = tmp_path / "oof.csv"
    path.write_text("a;b\n0.12345;1.234\n0.5;2.345\n")
    assert TableFile(path, parse_body=parse_plain_csv).read_numbers("b").tolist() == [1.234, 2.345]
