"""The models of optional libraries: RealMLP and CatBoost."""

import subprocess
import sys
from itertools import count

import numpy as np
import pandas as pd
import pytest

import blendr
from blendr import models
from blendr.data.target import Target, Task
from blendr.models.context import Deadline
from tests.models.helpers import Fold, fit, predict

CATEGORY_COUNT = 300


def create_category_fold(train_count=3000):
    """Return a fold whose target depends on a column of equally frequent categories, and their effects."""
    rng = np.random.default_rng(0)
    codes = np.arange(train_count + CATEGORY_COUNT) % CATEGORY_COUNT
    effects = rng.normal(size=CATEGORY_COUNT)
    frame = pd.DataFrame({"price": pd.Categorical(codes / 4), "noise": rng.normal(size=len(codes))})
    return Fold(frame, Target(Task("regression"), effects[codes[:train_count], None])), effects


def test_is_installed_imports_no_library():
    script = (
        "import sys; from blendr.models import *; [cls.is_installed() for cls in (CatBoost, RealMLP, TabICL)];"
        "print(*sys.modules.keys() & {'catboost', 'pytabkit', 'tabm', 'torch'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_missing_library_is_refused_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytabkit", None)
    assert not models.RealMLP.is_installed()
    with pytest.raises(blendr.InputError, match=r"\.\[realmlp\]"):
        models.RealMLP().check()


def test_catboost_receives_rare_categories_whole():
    pytest.importorskip("catboost")
    fold, _ = create_category_fold()
    fitted_model, test_rows = fit(models.CatBoost(n_estimators=2, early_stopping_rounds=0), fold)
    (column_index,) = fitted_model.model.booster.get_cat_feature_indices()
    assert fitted_model.model.column_sources[column_index] == "price"
    assert len(set(test_rows.encoded.full_categories["price"])) == CATEGORY_COUNT


def test_realmlp_embeds_hundreds_of_categories_silently(capfd, tmp_path, monkeypatch):
    pytest.importorskip("pytabkit")
    monkeypatch.chdir(tmp_path)
    fold, effects = create_category_fold(train_count=12_000)
    fitted_model, test_rows = fit(models.RealMLP(layers=[16], epochs=1), fold)
    assert fitted_model.model.model.encoder.embedding_counts[0] > 250
    assert np.corrcoef(fitted_model.predict(test_rows)[:, 0], effects)[0, 1] > 0.9
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []


def test_realmlp_depends_on_the_seed_and_not_on_the_thread_count():
    pytest.importorskip("pytabkit")
    fold, model = create_category_fold()[0], models.RealMLP(layers=[8], epochs=1, dropout=0.1)
    predictions = predict(model, fold)
    assert np.array_equal(predictions, predict(model, fold.with_context(thread_count=2)))
    assert not np.array_equal(predictions, predict(model, fold.with_context(seed=1)))


def test_a_schedule_is_completed_by_the_deadline(monkeypatch):
    clock = count()
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    deadline = Deadline(100)
    progress = list(deadline.iterate_progress(10_000))
    assert len(progress) < 100
    assert progress == sorted(progress)
    assert progress[-2] > 0.95
    assert deadline.was_reached


@pytest.mark.parametrize("params", [{"dropout": 1}, {"layers": []}, {"k": 0}, {"epochs": 0}], ids=str)
def test_realmlp_refuses_invalid_parameters(params):
    pytest.importorskip("pytabkit")
    with pytest.raises(blendr.InputError, match=next(iter(params))):
        models.RealMLP(**params).check()
