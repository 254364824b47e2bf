"""Fitted models are a cache: what is missing or foreign is refitted, and must reproduce the stored predictions."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blendr
from blendr.competition.settings import Settings
from blendr.features import Counts, TargetEncoding
from blendr.models import LightGBM, Linear
from blendr.training.config import MemberConfig
from blendr.training.model_cache import ModelCache
from blendr.training.recipe_parser import parse_recipe

TEST_PATH = "../data/test.csv"
SCRIPT = """
import blendr
from blendr.models import Linear

def add_product(table):
    return table.assign(product=table.a * table.b * {factor})

ws = blendr.open()
ws.train("own", Linear(), features=add_product)
ws.tune("tuned", Linear(), trials=2, keep=1, features=add_product)
open("finished", "w").close()
"""


def create_cache(root, megabytes):
    return ModelCache(root, Settings("auc", [], model_cache_mb=megabytes))


class Payload:
    """Creates a file when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_the_least_recently_used_fits_are_evicted_first(tmp_path):
    cache = create_cache(tmp_path, 1)
    for name in ("a.config", "b.fit", "c.fit", "d.fit", "e.fit"):
        cache.write(name, bytes(300_000))
    cache.write("oversized.fit", bytes(1_000_000))
    assert sum(path.stat().st_size for path in cache.directory.iterdir()) <= 1_000_000
    assert sorted(path.name for path in cache.directory.glob("[!.]*")) == ["a.config", "d.fit", "e.fit"]


def test_entries_from_elsewhere_are_never_unpickled(working_directory):
    create_cache(Path("teammate"), 1).write("copied.fit", pickle.dumps(Payload()))
    shutil.copytree("teammate", "own")  # with the secret
    cache = create_cache(Path("own"), 1)
    (cache.directory / "unsigned.fit").write_bytes(bytes(32) + pickle.dumps(Payload()))
    assert cache.load("copied.fit") is None
    assert cache.load("unsigned.fit") is None
    assert not Path("unpickled").exists()


def test_a_recipe_of_built_in_parts_is_parsed():
    config = MemberConfig(LightGBM(num_leaves=7, learning_rate=0.1), [Counts(), TargetEncoding(pairs=True)], [3])
    assert repr(parse_recipe(repr(config))) == repr(config)


@pytest.mark.parametrize(
    "recipe",
    [
        "open('unpickled', 'w')",
        "blendr.models.Linear(alpha=open('unpickled', 'w'))",
        "blendr.models.CatBoost(train_dir='oof')",
        "blendr.models.Linear(), extra='other.csv'",
        "blendr.models.Linear(",
        None,
    ],
)
def test_any_other_recipe_is_refused(working_directory, recipe):
    assert parse_recipe(recipe) is None
    assert not Path("unpickled").exists()


def test_cached_models_are_not_refitted_and_damaged_ones_are(workspace, capsys):
    ws = workspace(folds=2)
    member = ws.train("linear", Linear())
    ws.predict(TEST_PATH, "linear")
    assert "refitting" not in capsys.readouterr().err
    next(Path(".blendr/models").glob("*.fit")).write_bytes(b"truncated")
    np.testing.assert_allclose(blendr.open().predict(TEST_PATH, "linear"), member.test[:, 0], atol=1e-6)
    assert "refitting 1 of 2" in capsys.readouterr().err


@pytest.mark.parametrize("is_cache_deleted", [False, True])
def test_a_blend_predicts_with_the_versions_that_it_pins(workspace, is_cache_deleted):
    ws = workspace(metric="logloss", folds=2)
    ws.train("first", Linear(alpha=100), features="encoded")
    ws.train("second", LightGBM(n_estimators=10))
    ws.blend(name="old")
    expected = pd.read_csv(ws.submit("old")).y
    ws.train("first", Linear(alpha=0.1))
    if is_cache_deleted:
        shutil.rmtree(".blendr")
    np.testing.assert_allclose(blendr.open().predict(TEST_PATH, "old"), expected, atol=1e-6)


def test_user_code_is_found_in_the_scripts_and_must_reproduce(workspace):
    ws = workspace(folds=2)
    shutil.rmtree("pipelines")
    Path("pipelines").mkdir()
    Path("pipelines/own.py").write_text(SCRIPT.format(factor=1))
    ws.run()
    Path("finished").unlink()
    shutil.rmtree(".blendr")
    for name in ("own", "tuned_1"):
        np.testing.assert_allclose(blendr.open().predict(TEST_PATH, name), ws.load(name).test[:, 0], atol=1e-6)
    assert not Path("finished").exists()

    shutil.rmtree(".blendr")
    Path("pipelines/own.py").write_text(SCRIPT.format(factor="table.a"))
    with pytest.raises(blendr.StoreError, match="'own': a refit does not reproduce"):
        blendr.open().predict(TEST_PATH, "own")


def test_a_blend_of_store_format_1_predicts(tmp_path):
    root = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format1", tmp_path / "workspace")
    ws = blendr.open(root)
    members = {name: ws.load(name).test for name in ("own", "mate")}
    predictions = ws.predict(root / "data" / "test.csv", "both", members)
    np.testing.assert_allclose(predictions, ws.load("both").arrays["test_answers"][:, 0], atol=1e-6)
