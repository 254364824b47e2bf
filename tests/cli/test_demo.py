from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from blendr.cli import demo_data


def test_the_demo_writes_a_submission_in_a_new_directory(working_directory, cli, monkeypatch):
    monkeypatch.setattr(demo_data, "TRAIN_ROW_COUNT", 200)
    monkeypatch.setattr(demo_data, "TEST_ROW_COUNT", 100)
    Path("blendr-demo").mkdir()

    output = cli("demo", "--json")
    (file,) = Path("blendr-demo-2/submissions").glob("*.csv")
    submission = pd.read_csv(file, index_col="id")
    rents = demo_data.generate_rents(300, seed=0).rent[submission.index]
    assert output["test_scores"]["blend"] == pytest.approx(root_mean_squared_error(rents, submission))
    assert output["test_scores"]["blend"] < 0.9 * rents.std()
    assert "not an empty directory" in cli("demo", "blendr-demo-2", status=2)
