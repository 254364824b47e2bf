"""TabICL, on tiny checkpoints with random weights."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import blendr
from blendr.models import TabICL
from blendr.training.fingerprint import compute_fingerprint
from tests.models.helpers import fit, predict
from tests.models.test_models import create_fold
from tests.training.test_conformance import (
    TASK_NAMES,
    assert_pipeline_reproduces_test_predictions,
    load_datasets,  # noqa: F401 - a fixture
    make_spec,
)

tabicl = pytest.importorskip("tabicl")
torch = pytest.importorskip("torch")

TINY_CONFIG = {
    **dict.fromkeys(("col_num_blocks", "row_num_blocks", "icl_num_blocks", "col_nhead", "row_nhead", "icl_nhead"), 1),
    **{"embed_dim": 8, "col_num_inds": 4, "row_num_cls": 1, "num_quantiles": 99, "zero_init": False},
}


def write_checkpoint(path, max_classes, seed=0):
    from tabicl._model.tabicl import TabICL as Network

    torch.manual_seed(seed)
    config = TINY_CONFIG | {"max_classes": max_classes}
    torch.save({"config": config, "state_dict": Network(**config).state_dict()}, path)
    return path


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    return {
        "classifier": write_checkpoint(directory / "classifier.ckpt", max_classes=10),
        "regressor": write_checkpoint(directory / "regressor.ckpt", max_classes=0),
    }


def test_classifier_equals_the_library(checkpoints):
    fold, _ = create_fold("binary", columns=["a", "b [<x>]"])
    train_rows, test_rows = np.split(fold.frame.to_numpy(), [len(fold.target)])
    classifier = tabicl.TabICLClassifier(2, model_path=checkpoints["classifier"], device="cpu", random_state=3)
    expected = classifier.fit(train_rows, fold.target.y[:, 0]).predict_proba(test_rows)[:, 1:]
    predictions = predict(TabICL(checkpoints["classifier"], k=2), fold.with_context(seed=3))
    assert expected.std() > 1e-3
    np.testing.assert_allclose(predictions, expected, atol=1e-5)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_regressor_equals_the_library(checkpoints, statistic):
    fold, _ = create_fold("values", columns=["a", "b [<x>]"])
    train_rows, test_rows = np.split(fold.frame.to_numpy(), [len(fold.target)])
    regressor = tabicl.TabICLRegressor(1, model_path=checkpoints["regressor"], device="cpu", random_state=0)
    expected = regressor.fit(train_rows, fold.target.y[:, 0]).predict(test_rows, statistic)
    predictions = predict(TabICL(checkpoints["regressor"], k=1), replace(fold, prefers_median=statistic == "median"))
    np.testing.assert_allclose(predictions[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("task_name", TASK_NAMES)
def test_saved_model_predicts_rows_in_any_batch(checkpoints, task_name):
    checkpoint = checkpoints["regressor" if task_name == "regression" else "classifier"]
    assert_pipeline_reproduces_test_predictions(make_spec(task_name, TabICL(checkpoint, k=1)))


def test_default_checkpoint_comes_from_the_hub(checkpoints, monkeypatch):
    requests = []

    def download(repo_id, filename, **options):
        requests.append(filename)
        return checkpoints["classifier"]

    monkeypatch.setattr("tabicl._sklearn.classifier.hf_hub_download", download)
    fitted_model, test_rows = fit(TabICL(k=1), create_fold("binary")[0])
    assert "classifier" in requests[0]
    loaded_model = pickle.loads(pickle.dumps(fitted_model))
    np.testing.assert_allclose(loaded_model.predict(test_rows), fitted_model.predict(test_rows))


def test_failed_download_names_the_checkpoint_parameter(monkeypatch):
    def download(**options):
        raise ConnectionError("no network")

    monkeypatch.setattr("tabicl._sklearn.classifier.hf_hub_download", download)
    with pytest.raises(blendr.InputError, match="checkpoint=PATH"):
        fit(TabICL(), create_fold("binary")[0])


class FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_checkpoint_with_pickled_code_is_refused_without_running_it(tmp_path):
    torch.save({"config": FileCreator(tmp_path / "marker")}, tmp_path / "model.ckpt")
    with pytest.raises(blendr.InputError, match="not a TabICL checkpoint"):
        fit(TabICL(tmp_path / "model.ckpt"), create_fold("binary")[0])
    assert not (tmp_path / "marker").exists()


def test_missing_checkpoint_is_refused(tmp_path):
    with pytest.raises(blendr.InputError, match="is not a file"):
        TabICL(tmp_path / "missing.ckpt").check()


def test_checkpoint_of_the_other_task_is_refused(checkpoints):
    with pytest.raises(blendr.InputError, match="checkpoint of a TabICL classifier"):
        fit(TabICL(checkpoints["regressor"]), create_fold("binary")[0])


def test_fingerprint_follows_the_content_of_the_checkpoint(tmp_path):
    model = TabICL(write_checkpoint(tmp_path / "model.ckpt", max_classes=2))
    fingerprint = compute_fingerprint(model)
    write_checkpoint(model.checkpoint, max_classes=2, seed=1)
    assert compute_fingerprint(model) != fingerprint
