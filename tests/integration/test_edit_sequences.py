"""After any sequence of edits, `run` and `blend` give the submission of a fresh workspace, and lose nothing."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blendr

TRAIN_ROW_COUNT = 120
SHOP_COUNT = 8
SCRIPT = """
from pathlib import Path

import pandas as pd

import blendr
from blendr.features import TargetEncoding
from blendr.models import Linear

ws = blendr.open()
DATA_DIRECTORY = ws.root / "data"


def add_shop_size(table):
    return table.merge(pd.read_csv(DATA_DIRECTORY / "shops.csv"), on="shop", how="left")


def add_power(table):
    from _powers import POWER

    return table.assign(power=table.a.abs() ** POWER)


def load_level1(table):
    member = ws.load("level1")
    return table[["b"]].assign(level1=[*member.oof[:, 0], *member.test[:, 0]])


ws.train("level1", Linear(alpha={alpha}), features=["a"])
ws.train("level2", Linear(), features=load_level1)
ws.train("side_file", Linear(), features=add_shop_size)
ws.train("side_file_per_fold", Linear(), features=[TargetEncoding("shop"), add_shop_size])
ws.train("imported_module", Linear(), features=add_power)
if {has_optional_member}:
    ws.train("optional", Linear(alpha=50))
"""


class Project:
    """A workspace with one method per edit, and an independent record of whether its added member is valid."""

    def __init__(self, root, rng):
        self.root, self.rng = root, rng
        self.alpha, self.has_optional_member, self.line_terminator = 1, False, "\n"
        self.train = self.create_rows(0, TRAIN_ROW_COUNT)
        self.train["y"] = 2 * self.train.a - self.train.b + rng.normal(size=TRAIN_ROW_COUNT)
        self.test = self.create_rows(1000, 40)
        for directory in ("data", "pipelines"):
            (root / directory).mkdir(parents=True)
        self.write_files()
        self.edit_side_file()
        self.edit_imported_module()
        self.workspace = blendr.init(root / "data", "rmse", root=root, folds=3, workers=1)
        self.added_oof = self.predict_externally(self.train)
        self.workspace.add("added", self.added_oof, self.predict_externally(self.test))
        self.has_valid_oof = self.has_valid_test = True

    def create_rows(self, first_id, row_count):
        a, b = self.rng.normal(size=(2, row_count)).round(4)
        shop = self.rng.integers(0, SHOP_COUNT, row_count)
        return pd.DataFrame({"id": first_id + np.arange(row_count), "a": a, "b": b, "shop": shop})

    def predict_externally(self, table):
        return (2 * table.a - 0.7 * table.b).to_numpy()

    def write_files(self):
        tables = {"train": self.train, "test": self.test, "sample_submission": self.test[["id"]].assign(y=0)}
        for stem, table in tables.items():
            table.to_csv(self.root / "data" / f"{stem}.csv", index=False, lineterminator=self.line_terminator)
        script = SCRIPT.format(alpha=self.alpha, has_optional_member=self.has_optional_member)
        (self.root / "pipelines" / "members.py").write_text(script)

    def edit_side_file(self):
        shops = pd.DataFrame({"shop": range(SHOP_COUNT), "size": self.rng.normal(size=SHOP_COUNT)})
        shops.to_csv(self.root / "data" / "shops.csv", index=False)

    def edit_imported_module(self):
        (self.root / "pipelines" / "_powers.py").write_text(f"POWER = {self.rng.uniform(0.5, 3):.3f}\n")

    def edit_parameter(self):
        self.alpha += 5

    def edit_member_list(self):
        self.has_optional_member = not self.has_optional_member
        if "optional" in self.workspace.store:
            self.workspace.remove("optional", force=True)

    def edit_folds(self):
        folds = pd.read_csv(self.root / "folds.csv")
        folds.assign(fold=self.rng.permutation(folds["fold"])).to_csv(self.root / "folds.csv", index=False)

    def edit_line_terminator(self):
        self.line_terminator = "\r\n" if self.line_terminator == "\n" else "\n"

    def edit_column_list(self):
        name = f"extra{self.train.shape[1]}"
        for table in (self.train, self.test):
            table[name] = self.rng.normal(size=len(table)).round(4)

    def edit_label(self):
        self.train.loc[self.rng.integers(TRAIN_ROW_COUNT), "y"] += 1
        self.has_valid_oof = False

    def edit_train_value(self):
        self.train.loc[self.rng.integers(TRAIN_ROW_COUNT), "b"] += 1
        self.has_valid_test = False

    def edit_test_value(self):
        self.test.loc[self.rng.integers(len(self.test)), "b"] += 1
        self.has_valid_test = False

    def edit_test_rows(self):
        rows = self.create_rows(self.test.id.max() + 1, self.rng.integers(20, 60))
        self.test = rows.reindex(columns=self.test.columns, fill_value=0.5)
        self.has_valid_test = False

    def edit_added_member(self):
        oof = None if self.has_valid_oof else self.added_oof
        self.workspace.add("added", oof, self.predict_externally(self.test))
        self.has_valid_oof = self.has_valid_test = True

    def create_fresh_workspace(self, root):
        shutil.copytree(self.root, root, ignore=shutil.ignore_patterns("oof", ".blendr", "submissions"))
        workspace = blendr.open(root)
        if self.has_valid_oof and self.has_valid_test:
            workspace.add("added", self.added_oof, self.predict_externally(self.test))
        return workspace


EDIT_NAMES = [name for name in vars(Project) if name.startswith("edit_")]


def run_and_submit(workspace):
    assert workspace.run("members").failed == {}
    workspace.blend(method="mean")  # every member has a weight, so that any stale one changes the submission
    return workspace.submit().read_bytes()


@pytest.mark.parametrize("seed", range(2))
def test_submission_after_random_edits_equals_that_of_a_fresh_workspace(seed, tmp_path):
    rng = np.random.default_rng(seed)
    project = Project(tmp_path / "edited", rng)
    run_and_submit(project.workspace)
    edit_names = rng.permutation([*EDIT_NAMES, "edit_added_member", "edit_added_member"])
    for step, batch in enumerate(np.array_split(edit_names, 8)):
        for edit_name in batch:
            getattr(project, edit_name)()
            project.write_files()
        expected = run_and_submit(project.create_fresh_workspace(Path(tmp_path, f"fresh{step}")))
        assert run_and_submit(project.workspace) == expected, batch
        np.testing.assert_array_equal(project.workspace.load("added").oof[:, 0], project.added_oof)
    assert {member["status"] for member in project.workspace.run("members").members} == {"up to date"}
