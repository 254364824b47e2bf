"""`ws.tune`, and the journal that it keeps."""

from pathlib import Path

import optuna
import pytest
from sklearn.linear_model import Ridge

import blendr
from blendr import models
from blendr.studies import open_journal


def suggest_alpha(trial):
    return {"alpha": trial.suggest_float("alpha", 1, 1e5, log=True)}


def load_trials():
    (journal,) = Path(".blendr/searches").glob("*/journal.log")
    return optuna.load_study(study_name=None, storage=open_journal(journal)).trials


def test_a_search_prunes_resumes_and_keeps_several_trials(workspace):
    ws = workspace("regression", "rmse")
    ws.tune("ridge", Ridge(), suggest_alpha, trials=4, keep=2)
    members = ws.tune("ridge", Ridge(), suggest_alpha, trials=12, keep=2)
    trials = load_trials()
    assert len({trial.params["alpha"] for trial in trials}) == 12
    assert len(trials) == 12
    assert {trial.state.name for trial in trials} == {"COMPLETE", "PRUNED"}
    assert ws.store.list_names() == ["ridge_1", "ridge_2"]
    best = min((trial for trial in trials if trial.state.name == "COMPLETE"), key=lambda trial: trial.value)
    assert members[0].info["hash"] == ws.train("again", Ridge(**best.params)).info["hash"]
    assert members[0].info["hash"] != members[1].info["hash"]

    created = ws.load("ridge_1").info["created"]
    blendr.open().tune("ridge", Ridge(), suggest_alpha, trials=12, keep=2)
    assert len(load_trials()) == 12
    assert ws.load("ridge_1").info["created"] == created


@pytest.mark.parametrize(
    "name",
    [
        "LightGBM",
        "XGBoost",
        "RandomForest",
        "Tree",
        "Linear",
        "SVM",
        "Neighbours",
        "RandomBasis",
        "GaussianProcess",
        "NeuralNet",
    ],
)
def test_a_model_s_own_space_gives_parameters_that_it_takes(workspace, name):
    ws = workspace(rows=100, folds=2)
    model = getattr(models, name)()
    (member,) = ws.tune("tuned", model, trials=1)
    (trial,) = load_trials()
    assert trial.params
    assert member.info["recipe"] == repr(model.with_params(**model.space(optuna.trial.FixedTrial(trial.params))))
    assert member.oof.shape == (100, 1)


def test_a_journal_survives_a_partial_last_line_and_a_stale_lock_file(tmp_path):
    path = tmp_path / "journal.log"
    optuna.create_study(study_name="s", storage=open_journal(path)).optimize(lambda trial: 1.0, 2)
    path.write_bytes(path.read_bytes() + b'{"op_code":4,"wor')
    Path(f"{path}.lock").touch()
    optuna.load_study(study_name="s", storage=open_journal(path)).optimize(lambda trial: 2.0, 1)
    assert [trial.value for trial in optuna.load_study(study_name="s", storage=open_journal(path)).trials] == [1, 1, 2]


def test_a_pruned_trial_keeps_the_cached_fits_of_an_identical_member(workspace):
    ws = workspace("regression", "rmse")

    def suggest_last_badly(trial):
        alpha = 1e6 if trial.number == 4 else 1.0
        return {"alpha": trial.suggest_float("alpha", alpha, alpha)}

    member = ws.train("underfitted", Ridge(alpha=1e6))
    ws.tune("ridge", Ridge(), suggest_last_badly, trials=5, keep=1)
    assert load_trials()[4].state.name == "PRUNED"
    training_key = member.info["key"].partition("-")[0]
    assert len(list(ws.trainer.model_cache.directory.glob(f"{training_key}-*.fit"))) == 5
