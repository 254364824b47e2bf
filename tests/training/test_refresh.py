"""After the test table is reissued, `run` predicts it with the cached models."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import blendr
from blendr.competition.membership import get_stale_reason
from blendr.features import Counts
from blendr.models import Linear

SCRIPT = """
import blendr
from sklearn.linear_model import Ridge
from blendr.features import TargetEncoding
from blendr.models import LightGBM, Linear

class LoggingRidge(Ridge):
    def fit(self, X, y, sample_weight=None):
        with open({log_path!r}, "a") as log:
            log.write("fit")
        return super().fit(X, y, sample_weight)

ws = blendr.open()
ws.train("ridge", LoggingRidge(), features=TargetEncoding(), seeds=3)
ws.train("boosted", LightGBM(n_estimators=5), boost_from="ridge", refit=True)
ws.tune("tuned", LoggingRidge(), lambda trial: dict(alpha=trial.suggest_float("alpha", 1, 9)), trials=2, keep=1)
ws.train("pseudo", Linear(), pseudo_labels=0.5)
"""


def reissue_test_table():
    test = pd.read_csv("../data/test.csv")
    test.assign(a=test.a + 1, colour="red").to_csv("../data/test.csv", index=False)


def test_refreshed_predictions_equal_those_of_a_new_fit(workspace, tmp_path):
    ws = workspace("regression", "rmse", folds=2)
    log_path = tmp_path / "fits.log"
    for path in Path("pipelines").glob("[!_]*.py"):
        path.unlink()
    Path("pipelines/own.py").write_text(SCRIPT.format(log_path=str(log_path)))
    ws.run()
    ws.train("unscripted", Linear())
    grown = ws.train("grown", Linear(), features=Counts(["colour"]))
    grown.info["searched"] = True
    ws.store.save(grown)
    old_oof = ws.load("ridge").oof
    log_path.unlink()

    reissue_test_table()
    statuses = {member["name"]: member["status"] for member in blendr.open().run().members}
    assert not log_path.exists()
    assert statuses == {
        **dict.fromkeys(["ridge", "boosted", "unscripted"], "refreshed"),
        **dict.fromkeys(["pseudo", "grown"], "trained"),
    }
    assert [info["name"] for info in ws.list() if get_stale_reason(ws.competition, info)] == []
    assert ws.load("grown").info["searched"]
    np.testing.assert_array_equal(ws.load("ridge").oof, old_oof)

    refreshed = {name: ws.load(name).test for name in ("ridge", "boosted", "tuned_1")}
    for directory in ("oof", ".blendr"):
        shutil.rmtree(directory)
    ws.run()
    for name, test in refreshed.items():
        np.testing.assert_allclose(test, ws.load(name).test, rtol=1e-6)
