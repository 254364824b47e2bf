"""The contests of docs/recipes.md, each run from its data files to a scored submission."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blendr

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"
PIPELINE = """import blendr
ws = blendr.open()
ws.train("linear", blendr.models.Linear())
ws.train("lightgbm", blendr.models.LightGBM(n_estimators=30))
"""


def run_recipe(cli, title):
    """Run the commands under `title`, with one quick script in place of the starter pipelines."""
    section = RECIPES.read_text(encoding="utf-8").split(f"## {title}\n")[1]
    for line in re.search(r"```bash\n(.*?)```", section, re.S)[1].splitlines():
        cli(*shlex.split(line, comments=True)[1:])
        if line.startswith("blendr init"):
            shutil.rmtree("pipelines")
            Path("pipelines").mkdir()
            Path("pipelines/quick.py").write_text(PIPELINE)


def compute_mean_spearman(table, predictions):
    eras = table.assign(prediction=predictions).dropna().groupby("era")
    return np.mean([rows["y"].corr(rows["prediction"], method="spearman") for _, rows in eras])


def test_grouped_correlation_with_a_time_gap(cli, working_directory):
    rng = np.random.default_rng(0)
    eras = np.repeat(np.arange(70), rng.integers(20, 50, 70))
    table = pd.DataFrame(rng.normal(size=(len(eras), 3)), columns=["a", "b", "c"]).assign(era=eras)
    signal = table["a"] - table["b"] / 2
    table["y"] = signal + rng.normal(size=70)[eras] + rng.normal(size=len(eras))
    train, test = table[eras < 48].sample(frac=1, random_state=0), table[eras >= 52]
    data_directory = working_directory.parent / "data"
    data_directory.mkdir()
    train.to_csv(data_directory / "train.csv", index_label="id")
    test.drop(columns="y").to_csv(data_directory / "test.csv", index_label="id")
    test[["y"]].assign(y=0.5).to_csv(data_directory / "sample_submission.csv", index_label="id")

    run_recipe(cli, "Grouped correlation with a time gap")

    ws = blendr.open()
    for train_indices, validation_indices in ws.folds:
        assert train["era"].iloc[validation_indices].min() - train["era"].iloc[train_indices].max() == 5
    assert ws.load("linear").score == pytest.approx(compute_mean_spearman(train, ws.load("linear").oof[:, 0]))
    submission = pd.read_csv(next(Path("submissions").glob("*blend*.csv")), index_col="id")
    assert compute_mean_spearman(test, submission["y"]) > compute_mean_spearman(test, signal) - 0.03
