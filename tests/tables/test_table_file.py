"""Reading tables with `TableFile`."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blendr import InputError, files
from blendr.tables import csv_dialect, formats
from blendr.tables.columns import read_concatenated_column
from blendr.tables.table_file import TableFile

CLEAN_CSV = "id,a,y\n007,1234.5,None\n9E2645222231,0.25,NA\n7,-17,High\n"
SAVED_VARIANTS = {
    "bom": "\ufeff" + CLEAN_CSV,
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "decimal comma": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN_CSV.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN_CSV.replace("1234.5", '"1,234.5"'),
    "spaces": CLEAN_CSV.replace(",", ", "),
    "capitals": CLEAN_CSV.replace("id,a,y", "ID ,A,Y"),
    "title": "My results\n\n" + CLEAN_CSV,
    "padded title": "My results,,\n,,\n" + CLEAN_CSV,
    "export details": "Exported,2024-01-31\nBy,me\n\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "empty rows": CLEAN_CSV.replace("NA\n", "NA\n\n,,\n   \n") + ",,\n\n",
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "fence": f"```csv\n{CLEAN_CSV}```\n",
}


def write_table(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return TableFile(tmp_path / name)


def assert_equals_clean_table(table):
    assert len(table.columns) == 3
    assert table.read_text("id").to_pylist() == ["007", "9E2645222231", "7"]
    assert read_concatenated_column([table], "a").tolist() == [1234.5, 0.25, -17]
    assert table.read_text("y").to_pylist() == ["None", "NA", "High"]


@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_saved_variant_reads_like_the_clean_file(tmp_path, variant):
    assert_equals_clean_table(write_table(tmp_path, SAVED_VARIANTS[variant]))


def compress_as_zip(content, names=("t.csv", "__MACOSX/._t.csv")):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zip": compress_as_zip,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_unless_truncated_or_too_large(tmp_path, monkeypatch, suffix):
    compressed = COMPRESSORS[suffix](CLEAN_CSV.encode())
    assert_equals_clean_table(write_table(tmp_path, compressed, f"t.csv.{suffix.upper()}"))
    with pytest.raises(InputError, match=r"t\.csv"):
        len(write_table(tmp_path, compressed[:-12], f"t.csv.{suffix}"))
    monkeypatch.setattr(files, "UNCHECKED_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="expands more than"):
        len(write_table(tmp_path, COMPRESSORS[suffix](b"a\n" + b"0\n" * 2**20), f"t.csv.{suffix}"))


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b"", "t.csv", "is empty"),
        ("id,a\n", "t.csv", "no rows"),
        ("id,a\n1,2\n2,3\n3\n", "t.csv", "1 cells in row 3"),
        (CLEAN_CSV + "Total,1217.75,\n", "t.csv", "row of totals"),
        ("id,a,a\n1,2,3\n", "t.csv", "more than one column named 'a'"),
        (CLEAN_CSV.encode("utf-16"), "t.csv", "not UTF-8"),
        (("id,a\n" + "1,x\n" * 99 + "2,é\n").encode("cp1252"), "t.csv", "not UTF-8"),
        (("id,a\n" + "1,x\n" * 99 + "2,é,3\n").encode("cp1252"), "t.csv", "not UTF-8"),
        ('id,a\n1,"1,234"\n2,"2,500"\n', "t.csv", "decimals or thousands"),
        (b"PAR1", "t.parquet", "Cannot read"),
        (b"ARROW1", "t.feather", "Cannot read"),
        (b"PK", "t.xlsx", "Cannot read"),
        (b"PK", "t.ods", "spreadsheet"),
        ('{"a": 1}\n{"a": \n', "t.jsonl", "Line 2"),
        (compress_as_zip("a\n1\n", ("a.csv", "b.csv")), "t.zip", "2 files"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, content, name, cause):
    with pytest.raises(InputError, match=cause):
        read_concatenated_column([write_table(tmp_path, content, name)], "a")


def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_ROW_COUNT", 10)
    monkeypatch.setattr(csv_dialect, "MAX_ROW_BYTES", 2**16)
    frame = pd.DataFrame({"a": range(11)})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.feather")
    (tmp_path / "t.csv").write_text("a" * 2**17)
    for name in ("t.parquet", "t.feather", "t.csv"):
        with pytest.raises(InputError, match="limit"):
            len(TableFile(tmp_path / name))


@pytest.mark.parametrize("separator", ",;\t")
def test_long_texts_do_not_hide_the_separator(tmp_path, separator):
    essays = ['One; two, "three".\n' * lines + "x" * 2**17 * (lines == 9) for lines in (9, 70, 30)] * 30
    pd.DataFrame({"id": range(90), "text": essays, "y": 1}).to_csv(tmp_path / "t.csv", sep=separator, index=False)
    assert TableFile(tmp_path / "t.csv").read_text("text").to_pylist() == essays


def test_one_column_may_have_decimal_commas(tmp_path):
    assert read_concatenated_column([write_table(tmp_path, "a\n0,5\n1,25\n")], "a").tolist() == [0.5, 1.25]


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d %b %Y",
        '"%B %d, %Y"',
        "%m/%d/%y %H:%M",
        "%d-%b-%y",
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_dates_are_read_in_the_usual_formats(tmp_path, date_format):
    dates = pd.to_datetime(["2024-02-01", "2024-01-31", "2023-12-05"])
    content = "id,d\n" + "".join(f"{index},{date:{date_format}}\n" for index, date in enumerate(dates)) + "3,\n"
    values = read_concatenated_column([write_table(tmp_path, content)], "d")
    assert values[:3].tolist() == dates.tolist()
    assert pd.isna(values[3])


def test_a_column_has_one_type_across_files(tmp_path):
    pd.DataFrame({"whole": [3], "code": [7], "day": pd.to_datetime(["2024-05-06"])}).to_parquet(tmp_path / "b.parquet")
    tables = [
        write_table(tmp_path, "whole;code;day\n1,5;x1;2024-01-31\n#N/A;8;2024-02-01\n"),
        TableFile(tmp_path / "b.parquet"),
    ]
    np.testing.assert_array_equal(read_concatenated_column(tables, "whole"), [1.5, np.nan, 3])
    assert read_concatenated_column(tables, "code").tolist() == ["x1", "8", "7"]
    assert read_concatenated_column(tables, "day").dt.month.tolist() == [1, 2, 5]


def test_each_file_may_spell_dates_and_accents_in_its_own_way(tmp_path):
    tables = [
        write_table(tmp_path, "d,t\n2024-01-31,Köln\n", "a.csv"),
        write_table(tmp_path, "d,t\n13/02/2024,Ko\u0308ln \n"),
    ]
    assert read_concatenated_column(tables, "d").dt.day.tolist() == [31, 13]
    assert read_concatenated_column(tables, "t").tolist() == ["Köln", "Köln"]
    with pytest.raises(InputError, match="dates in one file and numbers in another"):
        read_concatenated_column([tables[0], write_table(tmp_path, "d\n45322\n", "c.csv")], "d")


def test_one_non_numeric_cell_does_not_turn_a_feature_into_text(tmp_path):
    table = write_table(tmp_path, "a,code\n" + "0.5,250.01\n" * 200 + "ask Bob,V57\n0.5,V57\n")
    assert read_concatenated_column([table], "a", is_feature=True).isna().sum() == 1
    assert read_concatenated_column([table], "code", is_feature=True).iloc[-1] == "V57"


def test_an_id_that_pandas_saved_as_an_index_is_a_column(tmp_path):
    pd.DataFrame({"a": [1.0, 2.0]}, index=pd.RangeIndex(5, 7, name="id")).to_parquet(tmp_path / "t.parquet")
    assert TableFile(tmp_path / "t.parquet").read_text("id").to_pylist() == ["5", "6"]


@given(st.lists(st.text('ab,;|\t "\n7.é', min_size=1), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_any_text_that_pandas_writes_round_trips(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    pd.DataFrame({"id": range(len(cells)), "text": cells}).to_csv(path, sep=separator, index=False)
    assert TableFile(path).read_text("text").to_pylist() == cells
