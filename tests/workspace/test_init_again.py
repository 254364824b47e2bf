"""A repeated `init` keeps the settings that only blendr.toml can give."""

import pytest

import blendr


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(("setting", "value"), [("model_cache_mb", 7), ("public_fraction", 0.3), ("workers", 1)])
def test_repeated_init_keeps_an_edited_setting(workspace, setting, value, force):
    path = workspace().root / "blendr.toml"
    path.write_text(f"{path.read_text()}\n{setting} = {value}\n")
    assert getattr(blendr.init("../data", "auc", force=force).settings, setting) == value
