"""The shipped scripts."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import blendr

EXTRAS = {"catboost_members.py": "catboost", "tabm_net.py": "tabm"}


def test_every_shipped_script_scores_chance_on_a_random_target(working_directory):
    rng, rows = np.random.default_rng(0), 600
    table = pd.DataFrame({"id": range(rows + 50), "y": rng.integers(2, size=rows + 50)})
    table["customer"] = [f"c{number}" for number in rng.integers(rows // 3, size=len(table))]
    table[["a", "b"]] = rng.normal(size=(len(table), 2)).round(1)
    table[:rows].to_csv("train.csv", index=False)
    table[rows:].drop(columns="y").to_csv("test.csv", index=False)
    ws = blendr.init(".", "auc", id="id", target="y", folds=2)

    assert ws.run().failed == {}
    sources = [info["source"] for info in ws.list()]
    assert len(sources) >= 20
    assert all(
        len({source[kind] for source in sources}) > 1 for kind in ("algorithm", "parameters", "features", "seed")
    )
    Path("pipelines/more/tabicl_pretrained.py").unlink()  # it downloads weights
    more = [path for path in Path("pipelines/more").glob("*.py") if find_spec(EXTRAS.get(path.name, "blendr"))]
    assert ws.run(*more).failed == {}
    # Chance has a standard error of 0.024 here; a leak through `customer` would score about 0.8.
    assert {info["name"]: info["score"] for info in ws.list() if abs(info["score"] - 0.5) > 0.07} == {}
