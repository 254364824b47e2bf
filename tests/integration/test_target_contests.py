"""The recipes for survival, prediction intervals and missing labels, from `init` to a checked submission."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import blendr
from blendr.errors import InputError
from blendr.features import TargetEncoding
from blendr.models import LightGBM, Linear, XGBoost
from tests.integration.test_recipes import RECIPES
from tests.metrics.test_output_metrics import compute_winkler, count_concordance

TRAIN_ROW_COUNT, TEST_ROW_COUNT = 600, 300
FAST_BOOSTER = {"n_estimators": 30, "learning_rate": 0.15, "early_stopping_rounds": 0}


@pytest.fixture
def table():
    rng, row_count = np.random.default_rng(0), TRAIN_ROW_COUNT + TEST_ROW_COUNT
    features = {name: rng.normal(size=row_count) for name in ("a", "b", "noise", "other_noise")}
    return pd.DataFrame({"id": range(row_count), "race_group": rng.choice(list("xyz"), row_count), **features})


def write_contest(table, targets, sample_columns):
    """Write the competition's files, and return the labelled train and test tables."""
    Path("../data").mkdir()
    table = table.drop(columns=["noise", "other_noise"])
    train, test = table[:TRAIN_ROW_COUNT], table[TRAIN_ROW_COUNT:]
    train.to_csv("../data/train.csv", index=False)
    test.drop(columns=targets).to_csv("../data/test.csv", index=False)
    test[["id"]].assign(**dict.fromkeys(sample_columns, 0)).to_csv("../data/sample_submission.csv", index=False)
    return train, test


def start_recipe(cli, title):
    """Run a recipe's `init`, and return its workspace and the commands that follow `blendr run`."""
    section = RECIPES.read_text(encoding="utf-8").split(f"## {title}\n")[1]
    init, _, *commands = (line.split()[1:] for line in re.search(r"```bash\n(.*?)```", section, re.S)[1].splitlines())
    cli(*init, "--folds", 3)
    return blendr.open(), commands


def import_member(ws, train, test, predict, targets):
    """Import an OOF file that holds the ground truth too, as users save it."""
    train[["id", *targets]].assign(**predict(train)).to_csv("../oof_outside.csv", index=False)
    test[["id"]].assign(**predict(test)).to_csv("../test_outside.csv", index=False)
    ws.import_(["../oof_outside.csv", "../test_outside.csv"])


def finish_recipe(cli, ws, commands):
    """Run `commands`, and return the checked submission."""
    assert "outside" in [member["name"] for member in ws.list()]
    assert not [finding for finding in ws.audit() if finding.severity == "error"]
    for command in commands:
        cli(*command)
    (path,) = Path("submissions").glob("*blend*.csv")
    ws.check(path)
    return pd.read_csv(path)


def test_survival(cli, working_directory, table):
    event_times, censoring_times = np.exp(table.noise / 2 - table.a), np.exp(table.other_noise)
    table = table.assign(efs=(event_times < censoring_times) * 1.0, efs_time=np.minimum(event_times, censoring_times))
    targets = ["efs", "efs_time"]
    train, test = write_contest(table, targets, ["prediction"])
    ws, commands = start_recipe(cli, "Survival")
    member = ws.train("linear", Linear())
    ws.train("lgbm", LightGBM(**FAST_BOOSTER), extra=test.head(20).assign(efs=1))
    import_member(ws, train, test, lambda rows: {"pred": np.exp(rows.a + rows.b)}, targets)

    def score_by_group(rows, risks):
        columns = rows.assign(risk=risks).groupby("race_group")[["efs_time", "efs", "risk"]]
        return np.mean([count_concordance(*group.to_numpy().T) for _, group in columns])

    assert list(ws.X.columns) == ["race_group", "a", "b"]
    assert member.score == pytest.approx(score_by_group(train, member.oof.ravel()))
    assert (
        score_by_group(test, finish_recipe(cli, ws, commands).prediction.to_numpy())
        > score_by_group(test, test.a) - 0.02
    )


def test_prediction_intervals(cli, working_directory, table):
    table = table.assign(price=10 + 3 * table.a + np.exp(table.b / 2) * table.noise)
    train, test = write_contest(table, ["price"], ["pi_upper", "pi_lower"])
    ws, commands = start_recipe(cli, "Prediction intervals")
    models = {"linear": Linear(), "lgbm": LightGBM(**FAST_BOOSTER), "xgb": XGBoost(**FAST_BOOSTER)}
    for name, model in models.items():
        lower, upper = ws.train(name, model, features=TargetEncoding()).oof.T
        assert 0.75 < train.price.between(lower, upper).mean() < 0.96
    import_member(ws, train, test, lambda rows: {"q95": 13 + 3 * rows.a, "q05": 7 + 3 * rows.a}, ["price"])
    submission = finish_recipe(cli, ws, commands)

    y, center = test.price.to_numpy(), 10 + 3 * test.a.to_numpy()
    assert (submission.pi_lower <= submission.pi_upper).all()
    constant_width_score = compute_winkler(y, center - 2.1, center + 2.1, 0.1)
    assert compute_winkler(y, submission.pi_lower, submission.pi_upper, 0.1) < 1.05 * constant_width_score


def test_member_is_refitted_for_other_quantile_levels(working_directory, table):
    train, _ = write_contest(table.assign(price=table.a + table.noise), ["price"], ["price"])
    for level in (0.2, 0.8):
        member = blendr.init("../data", f"pinball@{level}", folds=2, force=True).train("linear", Linear())
        assert np.mean(train.price < member.oof[:, 0]) == pytest.approx(level, abs=0.1)


def test_missing_labels(cli, working_directory, table):
    labels = {"density": 5 + table.a + table.noise / 3, "melting": 100 + 10 * table.b + 3 * table.other_noise}
    is_measured = np.random.default_rng(1).random((2, len(table))) < [[0.6], [0.3]]
    table = table.assign(
        density=labels["density"].where(is_measured[0]), melting=labels["melting"].where(is_measured[1])
    )
    train, test = write_contest(table, list(labels), list(labels))
    ws, commands = start_recipe(cli, "Several targets with missing labels")
    member = ws.train("linear", Linear())
    ws.train("lgbm", LightGBM(**FAST_BOOSTER), features=TargetEncoding(), extra=test.head(20))
    import_member(
        ws, train, test, lambda rows: {"pred_density": 5 + rows.a / 2, "pred_melting": 100 + 8 * rows.b}, labels
    )
    submission = finish_recipe(cli, ws, commands)

    assert member.score == pytest.approx((train[list(labels)] - member.oof).abs().mean().mean())
    assert np.abs(submission.melting - (100 + 10 * test.b.to_numpy())).mean() < 1
    np.testing.assert_allclose(ws.y, train[list(labels)])

    ws.add("leaked", np.where(np.isnan(ws.y), member.oof, ws.y), member.test)
    assert [finding.members for finding in ws.audit() if finding.check == "leak"] == [["leaked"]]


def test_member_learns_a_ratio_and_predicts_the_target(working_directory, table):
    table = table.assign(area=np.exp(table.b), price=np.exp(table.b) * (10 + table.a))
    train, test = write_contest(table, ["price"], ["price"])
    ws = blendr.init("../data", "rmse", folds=3)
    per_area = (lambda y, X: y / X.area, lambda y, X: y * X.area)
    member = ws.train("ratio", Linear(alpha=1e-3), transform=per_area)
    assert np.median(np.abs(member.oof.ravel() - train.price)) < 0.1
    assert np.median(np.abs(member.test.ravel() - test.price)) < 0.1
    ws.export("predictor", "ratio")
    np.testing.assert_allclose(blendr.load("predictor").predict(test[:9]), member.test[:9, 0], rtol=1e-5)
    with pytest.raises(InputError, match="must undo"):
        ws.train("wrong", Linear(), transform=(per_area[0], lambda y, X: y * X.a))
    with pytest.raises(InputError, match="size"):
        ws.train("wrong", Linear(), transform=(lambda y, X: y / X["size"], per_area[1]))
