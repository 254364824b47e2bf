"""A trained member records its feature importances and rounds."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

from blendr.models import LightGBM, Neighbours
from blendr.training.config import MemberConfig
from blendr.training.fold_fit import FoldJob, FoldResult
from blendr.training.scheduler import TaskState


def test_importances_and_rounds_are_those_of_the_fold_models(workspace):
    ws = workspace("regression", "rmse")
    options = {"n_estimators": 7, "max_depth": 1, "random_state": 0}
    ws.train("trees", GradientBoostingRegressor(**options), features=["b", "a"])
    fits = [GradientBoostingRegressor(**options).fit(ws.X[["a", "b"]].iloc[rows], ws.y[rows]) for rows, _ in ws.folds]
    expected = dict(zip("ab", np.mean([fit.feature_importances_ for fit in fits], axis=0), strict=True))

    member = ws.load("trees")

    assert member.feature_importances == pytest.approx({name: value for name, value in expected.items() if value})
    assert member.fold_rounds == [7] * 5


def test_show_prints_importances_and_rounds_where_the_model_has_them(workspace, cli):
    ws = workspace()
    ws.train("lgbm", LightGBM(n_estimators=10), refit=True)
    ws.train("knn", Neighbours())
    info, output = cli("show", "lgbm", "--json"), cli("show", "lgbm")

    assert next(iter(info["feature_importances"])) == "a"
    assert f"{info['feature_importances']['a']:.1%}  a" in output
    assert ", ".join(map(str, info["fold_rounds"])) in output
    assert 1 <= info["refit_rounds"] <= 10
    assert "rounds" not in cli("show", "knn")
    assert ws.load("knn").feature_importances == {}


def test_checkpoint_keeps_the_summary(workspace, tmp_path):
    ws = workspace()
    task = ws.trainer.create_task(MemberConfig(LightGBM()))
    result = FoldResult(np.zeros((1, 1)), np.zeros((1, 1)), 0.0, summary_json='{"round_count": 3}')
    state = TaskState(name="lgbm", task=task, checkpoint_directory=tmp_path)

    state.save_checkpoint(FoldJob(0, 0), result)
    state.load_checkpoints()

    assert state.results[FoldJob(0, 0)].summary.round_count == 3
