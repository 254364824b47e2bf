"""Prediction files of real competitors, compared with the scores that each directory's SOURCE.md lists."""

import re

import pandas as pd
import pytest

import blendr


def init_aes2(directory):
    fold_tables = [pd.read_csv(path, dtype=str) for path in directory.glob("ensemble2/exp306_large/*")]
    pd.concat(fold_tables)[["essay_id", "score"]].sort_values("essay_id").to_csv("train.csv", index=False)
    return blendr.init(".", "rmse", id="essay_id", target="score")


def init_pawpularity(directory):
    return blendr.init(directory / "input", "rmse")


def init_plasticc(directory):
    return blendr.init(
        directory / "input", "logloss", train="training_set_metadata.csv", id="object_id", target="target"
    )


def read_expected_scores(directory):
    _, _, score_table = (directory / "SOURCE.md").read_text().rpartition("| model |")
    return {model: float(score) for model, score in re.findall(r"\| (\S+) \| ([\d.]+) \|", score_table)}


@pytest.mark.parametrize(
    ("name", "init_workspace", "scale"),
    [("aes2", init_aes2, None), ("pawpularity", init_pawpularity, 100), ("plasticc", init_plasticc, None)],
)
def test_real_files_give_their_reference_scores(working_directory, real_data_directory, name, init_workspace, scale):
    directory = real_data_directory / "foreign" / name
    ws = init_workspace(directory)
    expected_scores = read_expected_scores(directory)

    scores = {outcome.name: outcome.score for outcome in ws.import_(directory, scale=scale)}

    assert expected_scores
    assert {model: scores[model] for model in expected_scores} == pytest.approx(expected_scores, abs=1e-6)
    assert [finding for finding in ws.audit() if finding.severity == "error"] == []
