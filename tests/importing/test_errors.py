"""Faulty, corrupt and pickled files."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import blendr
from tests.helpers.importing import TRAIN_ROW_COUNT, create_case, shuffle_rows, write_file

# Part of the expected error message: function that builds the faulty table.
FAULTY_TABLES = {
    "repeats the id '1000'": lambda case: pd.concat([case.oof, case.oof[:1]]),
    "lacks 1 ids: '1299'": lambda case: case.oof[:-1],
    "ids that are not among those rows: '5'": lambda case: case.oof.replace({"id": {1007: 5}}),
    "no id in row 8": lambda case: case.oof.replace({"id": {1007: np.nan}}),
    "NaN or infinity in 2 rows": lambda case: case.oof.assign(pred=[np.nan, np.inf, *case.oof.pred[2:]]),
    "'about 0.5' in row 300": lambda case: case.oof.assign(pred=[*case.oof.pred[:-1], "about 0.5"], other=0.5),
    "299 rows and no ids": lambda case: case.oof[["pred"]][1:],
    "only the ground truth ('y', 'oof')": lambda case: case.train[["id", "y"]].assign(oof=case.train.y * 0.8 + 0.1),
    "in another order": lambda case: shuffle_rows(case.oof.assign(target=case.train.y)).drop(columns="id"),
    "not out of fold": lambda case: case.oof[["id"]].assign(fold0=case.oof.pred, fold1=case.oof.pred / 2),
    "repeats row numbers": lambda case: case.oof[["pred"]].assign(index=case.oof.index % 60),
    "no OOF file is named like it": lambda case: case.test,
}
MARKER_PATH = Path("unpickled")


class UnpicklingDetector:
    """Creates MARKER_PATH when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (MARKER_PATH,)


@pytest.mark.parametrize("expected_message", FAULTY_TABLES)
def test_faulty_file_is_reported_and_other_files_are_imported(cli, working_directory, expected_message):
    case = create_case(working_directory)
    faulty_path = write_file("oof_faulty.csv", FAULTY_TABLES[expected_message](case))
    valid_path = write_file("oof_valid_copy.csv", case.oof)

    message = cli("import", faulty_path, valid_path, status=2)

    assert expected_message in message
    assert faulty_path.name in message
    assert case.ws.store.list_names() == ["copy"]


def test_pickles_are_never_loaded(cli, working_directory):
    create_case(working_directory)
    objects = np.array([UnpicklingDetector()] * TRAIN_ROW_COUNT)
    Path("oof_m.pkl").write_bytes(pickle.dumps(objects))
    np.save("oof_m.npy", objects)
    np.savez("oof_m.npz", oof=objects)

    for extension in ("pkl", "npy", "npz"):
        assert "pickle" in cli("import", f"oof_m.{extension}", status=2)
    assert not MARKER_PATH.exists()


def test_code_in_the_pickle_error_converts_the_file(cli, working_directory):
    case = create_case(working_directory)
    write_file("test_m.csv", case.test)
    case.oof.pred.to_pickle("in/oof_m.pkl")

    _, _, conversion_code = cli("import", "in", status=2).partition("in Python: ")
    exec(conversion_code)
    cli("import", "in")

    case.assert_stored("m")


def test_corrupt_file_is_imported_or_raises_input_error(working_directory):
    case = create_case(working_directory)
    paths = [write_file(name, case.oof) for name in ("m.csv", "m.csv.gz", "m.npy", "m.parquet")]
    np.savez_compressed("in/m.npz", oof=case.oof.pred)
    content_by_name = {path.name: path.read_bytes() for path in (*paths, Path("in/m.npz"))}

    @settings(max_examples=settings().max_examples * 4)
    @given(st.sampled_from(list(content_by_name)), st.integers(-200, 200), st.integers(0, 20), st.binary(max_size=4))
    @example("m.npy", 18, 0, b"{")
    def check_import(name, offset, deleted_byte_count, inserted_bytes):
        content, path = content_by_name[name], Path("in", name)
        offset %= len(content)
        path.write_bytes(content[:offset] + inserted_bytes + content[offset + deleted_byte_count :])
        try:
            outcomes = case.ws.import_(path, force=True)
        except blendr.InputError as error:
            assert name in str(error)
        else:
            assert np.isfinite(outcomes[0].score)

    check_import()
