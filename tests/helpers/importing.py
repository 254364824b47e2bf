"""A workspace with reference predictions, and helpers to write them to files and compare them after an import."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import blendr
from tests.helpers.workspaces import write_competition

TRAIN_ROW_COUNT = 300
TEST_ROW_COUNT = 150
FIRST_ID = 1000


@dataclass
class ImportCase:
    """A workspace with the ids 1000, 1001, ..., and one model's predictions as tables with `id` and `pred`."""

    ws: blendr.Workspace
    train: pd.DataFrame
    oof: pd.DataFrame
    test: pd.DataFrame

    def assert_stored(self, name, oof=None, test=None):
        """Assert that member `name` has these predictions; by default, those of `self.oof` and `self.test`."""
        member = self.ws.load(name)
        expected_oof = np.asarray(self.oof.pred if oof is None else oof)
        expected_test = np.asarray(self.test.pred if test is None else test)
        np.testing.assert_allclose(member.oof, expected_oof.reshape(member.oof.shape), rtol=1e-6)
        np.testing.assert_allclose(member.test, expected_test.reshape(member.test.shape), rtol=1e-6)

    def write_pair(self, transform, name="m", **csv_options):
        """Write `transform` of the OOF table and of the test table, as `oof_<name>.csv` and `test_<name>.csv`."""
        write_file(f"oof_{name}.csv", transform(self.oof), **csv_options)
        write_file(f"test_{name}.csv", transform(self.test), **csv_options)


def create_case(workspace_directory, kind="binary", metric="auc", labels=None, **init_options):
    data_directory = workspace_directory.parent / "data"
    train, test = write_competition(data_directory, kind, TRAIN_ROW_COUNT, labels=labels)
    for path in data_directory.iterdir():
        path.write_text(re.sub(r"(?m)^r(\d+)", lambda match: str(FIRST_ID + int(match[1])), path.read_text()))
    train = train.assign(id=train.index + FIRST_ID)
    test = test.assign(id=test.index + FIRST_ID + TRAIN_ROW_COUNT)

    def predict(table):
        signal = 2 * table.a - table.b
        return table[["id"]].assign(pred=expit(signal) if kind == "binary" else np.exp(signal / 4))

    ws = blendr.init(data_directory, metric, root=workspace_directory, **init_options)
    return ImportCase(ws, train, predict(train), predict(test))


def write_file(name, content, index=False, **csv_options):
    """Write a table or an array to `in/<name>`, in the format of its extension, and return the path."""
    path = Path("in", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, content.pred if isinstance(content, pd.DataFrame) else content)
    elif path.suffix == ".parquet":
        content.to_parquet(path)
    elif path.suffix == ".feather":
        content.to_feather(path)
    else:
        content.to_csv(path, index=index, **csv_options)
    return path


def shuffle_rows(table):
    return table.sample(frac=1, random_state=0)


def scale_predictions(table, factor):
    return table.assign(pred=table.pred * factor)


def get_names(outcomes):
    return [outcome.name for outcome in outcomes]
