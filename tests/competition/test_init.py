"""`blendr init`, and the competition that it describes."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

import blendr
from blendr.cli.init import expand_train_option
from tests.helpers.workspaces import write_competition


@pytest.fixture
def data(working_directory):
    write_competition(working_directory.parent / "data")
    return working_directory.parent / "data"


def rewrite_table(path, transform, **options):
    transform(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False, **options)


def test_the_default_folds_are_those_that_competitors_share(workspace):
    ws = workspace()
    expected_splits = StratifiedKFold(5, shuffle=True, random_state=42).split(ws.y, ws.y)
    assert [validation_indices.tolist() for _, validation_indices in ws.folds] == [
        validation_indices.tolist() for _, validation_indices in expected_splits
    ]
    assert (ws.settings.id, ws.settings.targets, list(ws.X)) == ("id", ["y"], ["a", "b", "colour"])


@pytest.mark.parametrize(
    ("file", "transform", "options", "cause"),
    [
        ("train", lambda frame: frame.assign(id=frame.id.replace("r1", "r0")), [], "repeats the id 'r0'"),
        ("train", lambda frame: frame.assign(y=["", *frame.y[1:]]), [], "no value in 1 of its rows"),
        ("train", lambda frame: frame.assign(y="1"), [], "one class"),
        ("train", lambda frame: frame.assign(y=frame.y.map({"0": "good", "1": "bad"})), [], "--positive"),
        ("train", lambda frame: frame, ["--group", "color"], "Did you mean 'colour'"),
        ("train", lambda frame: frame, ["--time", "colour"], "time column 'colour'"),
        (
            "train",
            lambda frame: frame.assign(a=[f"0{1 + i % 9}/0{1 + i % 7}/2024" for i in frame.index]),
            ["--time", "a"],
            "day",
        ),
        ("train", lambda frame: frame, ["--folds", "nothing"], "not a number, a column"),
        ("train", lambda frame: frame, ["--metric", "aucc"], "Did you mean 'auc'"),
        ("train", lambda frame: frame, ["--test", "gone.csv"], "no file"),
        ("sample_submission", lambda frame: frame[1:], [], "lacks 1 ids: 'r300'"),
    ],
)
def test_a_mistake_gets_one_error_and_leaves_no_workspace(
    cli, working_directory, data, file, transform, options, cause
):
    rewrite_table(data / f"{file}.csv", transform)
    assert cause in cli("init", data, "--metric", "auc", *options, status=2)
    assert not list(working_directory.iterdir())


def test_files_saved_in_different_ways_give_the_same_competition(working_directory, data):
    clean = blendr.init(data, "auc", root="clean")
    before = clean.X, clean.X_test, clean.y
    rewrite_table(
        data / "train.csv", lambda frame: frame.replace(r"\.", ",", regex=True).reset_index(names=""), sep=";"
    )
    rewrite_table(data / "test.csv", lambda frame: frame[frame.columns[::-1]].rename(columns=str.upper), sep="\t")
    rewrite_table(data / "sample_submission.csv", lambda frame: frame.rename(columns=str.title))
    ws = blendr.init(data, "auc", root="messy")
    pd.testing.assert_frame_equal(ws.X, before[0])
    pd.testing.assert_frame_equal(ws.X_test, before[1])
    assert (ws.y == before[2]).all()
    ws.add("m", ws.X.a, ws.X_test.a)
    assert ws.submit("m").read_text().startswith("Id,Y\nr300,")


def test_a_trailing_space_creates_no_new_class(working_directory, data):
    rewrite_table(data / "train.csv", lambda frame: frame.assign(y=[f"{frame.y[0]} ", *frame.y[1:]]))
    assert blendr.init(data, "accuracy").classes == ["0", "1"]


def test_time_folds_do_not_depend_on_the_date_format(working_directory, data):
    days = pd.Timestamp("2023-11-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 200, 300), "D")
    folds = []
    for index, date_format in enumerate(("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y")):
        rewrite_table(
            data / "train.csv", lambda frame, date_format=date_format: frame.assign(day=days.strftime(date_format))
        )
        folds.append(blendr.init(data, "auc", root=str(index), time="day").folds.row_folds)
    assert all((fold == folds[0]).all() for fold in folds)
    assert (np.diff(folds[0][days.argsort()]) >= 0).all()


def test_folds_come_from_a_column_or_a_file_and_are_no_feature(working_directory, data):
    fold = np.arange(300) % 3
    pd.DataFrame({"id": [f"r{i}" for i in range(300)], "kfold": fold})[::-1].to_csv(data / "cv.csv")
    assert (blendr.init(data, "auc", root="file", folds="cv.csv").folds.row_folds == fold).all()
    for name in ("train", "test"):
        rewrite_table(data / f"{name}.csv", lambda frame: frame.assign(part=fold[: len(frame)]))
    ws = blendr.init(data, "auc", root="column", folds="part")
    assert (ws.folds.row_folds == fold).all()
    assert "part" not in ws.X


def test_rows_of_weight_0_do_not_count(working_directory, data):
    weight = np.arange(300) % 3
    rewrite_table(data / "train.csv", lambda frame: frame.assign(w=weight))
    ws = blendr.init(data, "auc", weight="w")
    assert ws.add("m", ws.X.a).score == pytest.approx(roc_auc_score(ws.y, ws.X.a, sample_weight=weight))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--train a.csv data.zip --metric auc", "--train a.csv data.zip --metric auc"),
        ("--force --train a.csv b.csv.zip data.zip", "--force --train a.csv --train b.csv.zip data.zip"),
        ("--force data.zip --train a.csv b.zip", "--force data.zip --train a.csv --train b.zip"),
        ("--train a.csv b.zip --metric=auc data.zip", "--train a.csv --train b.zip --metric=auc data.zip"),
    ],
)
def test_zip_after_train_files_is_the_data_unless_that_is_given(arguments, expected):
    assert expand_train_option(["init", *arguments.split()]) == ["init", *expected.split()]


def test_several_train_files_and_no_test_rows(cli, working_directory, data):
    train = pd.read_csv(data / "train.csv")
    (working_directory / "d").mkdir()
    train[:100].to_csv(working_directory / "d" / "one.csv.gz", index=False)
    train[100:].to_parquet(working_directory / "d" / "two.parquet")
    cli("init", "d", "--metric", "auc", "--target", "y", "--train", "one.csv.gz", "two.parquet")
    ws = blendr.open()
    assert (ws.y == train.y).all()
    assert np.allclose(ws.X.a, train.a)
    assert ws.X_test is None
    ws.add("m", ws.X.a)
    assert "no test rows" in cli("submit", "m", status=2)


def test_added_frames_are_matched_by_id_and_label(workspace):
    ws = workspace("multiclass", "logloss", labels=list(range(12)))
    probabilities = np.random.default_rng(0).dirichlet(np.ones(12), 300)
    frame = pd.DataFrame(probabilities, columns=[f"class_{k}" for k in range(12)]).assign(
        id=[f"r{i}" for i in range(300)]
    )
    shuffled = frame.sample(frac=1, random_state=0)[sorted(frame.columns)]
    assert ws.add("m", shuffled).score == pytest.approx(log_loss(ws.y, probabilities))
    with pytest.raises(blendr.InputError, match="repeats the id 'r0'"):
        ws.add("m", frame.assign(id=frame.id.replace("r1", "r0")))
    with pytest.raises(blendr.InputError, match=r"'m' has NaN or infinity in 2 rows"):
        ws.add("m", np.where(np.arange(300)[:, None] < 2, np.inf, probabilities))


def test_changed_data_is_noticed_even_after_a_new_init(cli, data):
    ws = blendr.init(data, "auc")
    ws.add("m", ws.X.a, ws.X_test.a)
    rewrite_table(data / "train.csv", lambda frame: frame.assign(a="0"))
    assert "--force" in cli("init", data, "--metric", "auc", "--folds", 4, status=2)
    cli("init", data, "--metric", "auc", "--force")
    for command in ("blend", "submit"):
        assert "data files changed" in cli(command, "m", status=2)


def test_the_same_init_again_changes_nothing(cli, working_directory, data):
    blendr.init(data, "auc", folds=3)
    (working_directory / "pipelines" / "1_nets.py").unlink()
    before = {path: path.read_bytes() for path in working_directory.rglob("*") if path.is_file()}
    cli("init", data, "--metric", "roc_auc", "--folds", 3)
    for other in (["--metric", "auc"], ["--metric", "logloss", "--folds", 3]):
        assert "already a workspace" in cli("init", data, *other, status=2)
    assert {path: path.read_bytes() for path in working_directory.rglob("*") if path.is_file()} == before


def test_a_metric_function_is_told_to_move_to_a_file(working_directory, data):
    with pytest.raises(blendr.InputError, match=r"file\.py:function"):
        blendr.init(data, lambda y, p: 0.0)


def test_a_users_own_files_survive_init(cli, working_directory, data):
    (working_directory / "folds.csv").write_text("mine")
    assert "Rename" in cli("init", data, "--metric", "auc", status=2)
    assert (working_directory / "folds.csv").read_text() == "mine"


def test_a_moved_workspace_works_or_says_what_to_correct(working_directory, data):
    shutil.copytree(data, working_directory / "inside" / "data")
    for root, directory in (("inside", working_directory / "inside" / "data"), ("outside", data)):
        ws = blendr.init(directory, "auc", root=root)
        ws.add("m", ws.X.a, ws.X_test.a)
        first = ws.submit("m").read_bytes()
        moved = blendr.open(shutil.move(root, f"{root} (ü)"))
        assert moved.submit("m").read_bytes() == first == moved.rebuild(1).read_bytes()
    data.rename(data.with_name("elsewhere"))
    with pytest.raises(blendr.StoreError, match=r"correct its path in blendr\.toml"):
        blendr.open("outside (ü)").submit("m")
