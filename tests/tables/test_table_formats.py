"""File formats, cell formats and stored column types."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from blendr import InputError
from blendr.tables.columns import read_concatenated_column
from blendr.tables.schema import infer_schema, read_with_schema
from blendr.tables.table_file import TableFile


def write_column(directory, cells, file_name="table.csv", separator=","):
    pd.DataFrame({"id": range(len(cells)), "a": cells}).to_csv(directory / file_name, index=False, sep=separator)
    return TableFile(directory / file_name)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,234.50", "-$2.00", "($3.00)", "$-4", "$ -", ""], [1234.5, -2, -3, -4, 0, np.nan]),
        (["$1,234", "$2,500"], [1234, 2500]),
        (["1.234,50 €", "2,00 €"], [1234.5, 2]),
        (["12.5%", "-3 %", "0", "NA"], [0.125, -0.03, 0, np.nan]),
        (["\N{MINUS SIGN}1.5", "2"], [-1.5, 2]),
        (["1.50-", "2"], [-1.5, 2]),
        (["true", "FALSE", ""], [1, 0, np.nan]),
    ],
)
def test_formatted_numbers_are_parsed(tmp_path, cells, expected):
    np.testing.assert_allclose(read_concatenated_column([write_column(tmp_path, cells * 60)], "a"), expected * 60)


@pytest.mark.parametrize("cells", [["$5", "€5"], ["5%", "5"], ["$", "$$"], ["true", "maybe"], ["2011-12", "2012-13"]])
def test_mixed_formats_stay_text(tmp_path, cells):
    assert read_concatenated_column([write_column(tmp_path, cells)], "a").tolist() == cells


def test_booleans_have_one_dtype_in_any_letter_case(tmp_path):
    files = [write_column(tmp_path, ["True", "False"], "train.csv"), write_column(tmp_path, ["FALSE", "TRUE"])]
    pd.testing.assert_series_equal(read_concatenated_column(files, "a"), pd.Series([True, False, False, True]))


@pytest.mark.parametrize(
    "cells", [["2020-10", "2021-01"], ["10/2020", "1/2021"], ["Oct 2020", "Jan 2021"], ["2020-Q4", "2021Q1"]]
)
def test_month_or_quarter_is_its_first_day(tmp_path, cells):
    assert (
        read_concatenated_column([write_column(tmp_path, cells)], "a").tolist()
        == pd.to_datetime(["2020-10-01", "2021-01-01"]).tolist()
    )


@pytest.mark.parametrize("suffix", ["xlsx", "jsonl"])
def test_workbook_and_json_lines_equal_csv(tmp_path, suffix):
    frame = pd.DataFrame({"id": ["007", "NA", "7"], "a": [1.25, None, 3], "flag": [True, False, True], "n": [1, 0, 2]})
    frame["day"] = pd.to_datetime(["2024-01-31", "2024-02-01", None])
    frame.to_csv(tmp_path / "table.csv", index=False)
    if suffix == "xlsx":
        frame.to_excel(tmp_path / "table.xlsx", index=False, startrow=2)
    else:
        frame.to_json(tmp_path / "table.jsonl", orient="records", lines=True, date_format="iso")
    table, expected = TableFile(tmp_path / f"table.{suffix}"), TableFile(tmp_path / "table.csv")
    assert table.read_text("id").to_pylist() == ["007", "NA", "7"]
    for name in ("a", "flag", "n", "day"):
        pd.testing.assert_series_equal(
            read_concatenated_column([table], name), read_concatenated_column([expected], name)
        )


@pytest.mark.parametrize(
    ("train_cells", "new_cells", "expected"),
    [
        (["x1", "007"], ["007"], ["007"]),
        (["31/01/2024"], ["01/02/2024"], [pd.Timestamp("2024-02-01")]),
        (["01/31/2024"], ["01/02/2024"], [pd.Timestamp("2024-01-02")]),
        (["1,5"], ["1,234"], [1.234]),
        (["1,234.5"], ["1,234"], [1234]),
        (["1.234,5"], ["1.234"], [1234]),
        (["1", "2"], ["2.5"], [2.5]),
        (["True", "False"], ["TRUE"], [True]),
    ],
)
def test_schema_reads_new_rows_like_training_rows(tmp_path, train_cells, new_cells, expected):
    train = write_column(tmp_path, train_cells, "train.csv")
    schema = json.loads(json.dumps(infer_schema(read_concatenated_column([train], "a").to_frame("a"), [train])))
    assert read_with_schema(write_column(tmp_path, new_cells), schema).a.tolist() == expected


def test_schema_rejects_text_in_numeric_column(tmp_path):
    train = write_column(tmp_path, ["1.5"], "train.csv")
    schema = infer_schema(read_concatenated_column([train], "a").to_frame("a"), [train])
    with pytest.raises(InputError, match="'high' in row 2"):
        read_with_schema(write_column(tmp_path, ["1", "high"]), schema)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n5.790;0,25\n", 5790),
        ("a;b\n5.790;0.25\n", 5.79),
        ("a;b\n5,790;0.25\n", 5790),
        ("a;b\n5,790;1\n", 5.79),
        ('a,b\n"5,790",0.25\n', 5790),
        ("a,b\n5.790,1\n", 5.79),
    ],
)
def test_ambiguous_mark_follows_other_columns(content, expected):
    assert read_concatenated_column([TableFile(Path("table.csv"), content.encode())], "a").tolist() == [expected]


def test_ambiguous_point_between_semicolons_is_refused():
    with pytest.raises(InputError, match=r"'5\.790'"):
        read_concatenated_column([TableFile(Path("table.csv"), b"a;b\n5.790;1\n")], "a")


@pytest.mark.parametrize(("train_cells", "expected"), [(["Yes", "No"], "Yes"), (["Yes", "yes"], "YES")])
def test_letter_case_is_unified_across_files_unless_train_distinguishes_it(tmp_path, train_cells, expected):
    files = [write_column(tmp_path, train_cells, "train.csv"), write_column(tmp_path, ["YES"])]
    values = read_concatenated_column(files, "a", is_feature=True)
    assert values.tolist() == [*train_cells, expected]
    assert read_with_schema(files[1], infer_schema(values.to_frame("a"), files)).a.tolist() == [expected]


def test_word_that_makes_integer_feature_text_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="'about 5' in row 31"):
        read_concatenated_column([write_column(tmp_path, [*range(30), "about 5"])], "a", is_feature=True)
