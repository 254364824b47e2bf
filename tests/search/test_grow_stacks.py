"""The level-2 candidates of `grow`."""

import time
from pathlib import Path

import numpy as np

import blendr
from blendr.search import sampler as sampler_module
from blendr.search.runner import SearchRunner
from blendr.workspace.grow import grow_blend
from tests.helpers.workspaces import write_competition


class OneMemberRunner(SearchRunner):
    @property
    def remaining_seconds(self):
        return 1000 if not self.added_names and self.tried_count < 2 else 0


def test_grow_stores_a_stacked_member_that_improves_the_blend(working_directory, monkeypatch):
    monkeypatch.setattr(sampler_module, "build_portfolio", lambda competition, sets: [])
    monkeypatch.setattr(sampler_module, "ACTION_PRIORS", {"stack": 1})
    write_competition(Path(), "regression")
    ws, rng = blendr.init(".", "rmse", folds=3, workers=1), np.random.default_rng(0)
    for index in range(4):  # none of them knows the column a
        ws.add(f"m{index}", *(np.exp(-X.b / 4) + rng.normal(0, 0.1, len(X)) for X in (ws.X, ws.X_test)))

    result = grow_blend(ws.trainer, ws.store, [], 1000, 0, time.monotonic(), OneMemberRunner)

    info = ws.load(result.added[0]).info
    assert list(info["pins"]) == ["m0", "m1", "m2", "m3"]
    assert info["searched"]
    assert result.blend.weights[result.added[0]] > 0.1
