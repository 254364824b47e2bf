"""The public functions list their parameters, and apply them."""

import inspect
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

import blendr
from blendr import blenders
from blendr.blending.all_methods import create_all_blenders
from blendr.importing import ImportOptions
from blendr.training.config import MemberConfig
from tests.helpers.workspaces import add_members

METHOD_OPTIONS = {name for method in (*blenders.METHODS.values(), blendr.Fixed) for name in method().get_params()}
TRAINING_OPTIONS = {field.name for field in fields(MemberConfig)}


@pytest.mark.parametrize(
    ("function", "expected_names"),
    [
        (blendr.blend, METHOD_OPTIONS),
        (blendr.Workspace.blend, METHOD_OPTIONS - {"metric", "greater_is_better", "positive"}),
        (blendr.Workspace.train, TRAINING_OPTIONS),
        (blendr.Workspace.sweep, TRAINING_OPTIONS),
        (blendr.Workspace.tune, TRAINING_OPTIONS),
        (blendr.Workspace.import_, {field.name for field in fields(ImportOptions)}),
    ],
)
def test_every_option_is_a_named_parameter(function, expected_names):
    assert expected_names <= inspect.signature(function).parameters.keys()


def test_every_blender_is_exported():
    for method in blenders.METHODS.values():
        assert getattr(blendr, method.__name__) is method


def test_method_all_applies_refine(monkeypatch):
    monkeypatch.setattr("blendr.blending.all_methods.METHODS", {"mean": blendr.Mean})
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 300).astype(float)
    oof = y[:, None] + rng.normal(scale=0.6, size=(300, 2))

    table = blendr.blend(oof, y, "rmse", method="all", refine=True)

    assert table["score"][0] == pytest.approx(blendr.blend(oof, y, "rmse", method="mean", refine=True).score)
    assert table["score"][0] < blendr.blend(oof, y, "rmse", method="mean").score


def test_method_all_passes_an_option_to_the_methods_that_accept_it():
    rounds = {
        blender.name: blender.rounds for blender in create_all_blenders({"rounds": 3}) if hasattr(blender, "rounds")
    }
    assert rounds == {"hill": 3, "boost": 3}


def test_method_all_rejects_an_option_that_no_method_accepts():
    with pytest.raises(blendr.InputError, match="'weights'"):
        blendr.blend(np.eye(10, 2), np.arange(10), "rmse", method="all", weights=[1, 2])


def test_listing_imports_no_numpy(workspace):
    add_members(workspace(), count=1)
    code = "import sys, blendr.cli; blendr.open().list(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
