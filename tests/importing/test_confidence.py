"""Tables with a predicted label and the confidence in that label, as PyCaret and Hugging Face pipelines save them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import blendr
from tests.helpers.importing import TRAIN_ROW_COUNT, create_case, get_names, write_file
from tests.helpers.workspaces import write_competition


def convert_to_confidence(table, columns=("prediction_label", "prediction_score"), labels=(0, 1), threshold=0.5):
    """Replace the `pred` column, a positive-class probability, by a label column and a confidence column."""
    label_column, confidence_column = columns
    positive_mask = table.pred > threshold
    label_values = np.where(positive_mask, labels[1], labels[0])
    confidence = table.pred.where(positive_mask, 1 - table.pred)
    return table.drop(columns="pred").assign(**{label_column: label_values, confidence_column: confidence})


@pytest.mark.parametrize(
    ("classes", "layout"),
    [
        ([0, 1], {}),
        ([0, 1], {"threshold": 0.2}),
        ([0, 1], {"columns": ("Label", "Score")}),
        ([0, 1], {"columns": ("label", "score"), "labels": ("LABEL_0", "LABEL_1")}),
        ([0, 1], {"columns": ("pred", "confidence")}),
        ([0, 1], {"columns": ("predictedClass", "max_prob")}),
        (["no", "yes"], {"columns": ("answer", "probability"), "labels": ("no", "yes")}),
        ([False, True], {"labels": (False, True)}),
    ],
    ids=str,
)
def test_binary_confidence_is_converted_to_the_positive_probability(working_directory, classes, layout):
    case = create_case(working_directory, labels=classes)
    write_file("oof_m.csv", convert_to_confidence(case.oof, **layout).assign(a=case.train.a, y=case.train.y))
    write_file("test_m.csv", convert_to_confidence(case.test, **layout))

    (outcome,) = case.ws.import_("in")

    case.assert_stored("m")
    assert "is the confidence in the label" in outcome.notes[0]


def test_confidence_is_converted_if_every_label_is_negative(working_directory):
    case = create_case(working_directory)
    case.write_pair(lambda table: convert_to_confidence(table.assign(pred=table.pred / 3)))
    case.ws.import_("in")
    case.assert_stored("m", case.oof.pred / 3, case.test.pred / 3)


def test_requested_confidence_column_in_percent_is_converted(working_directory):
    case = create_case(working_directory, metric="logloss")
    case.write_pair(lambda table: convert_to_confidence(table).eval("prediction_score = prediction_score * 100"))
    case.ws.import_("in", column="prediction_score", scale=0.01)
    case.assert_stored("m")


def test_each_confidence_pairs_with_the_label_of_its_model(working_directory):
    case = create_case(working_directory)

    def convert_two_models(table):
        first = convert_to_confidence(table, ("a_label", "a_score"))
        second = convert_to_confidence(table.assign(pred=table.pred**3), ("b_label", "b_score"))
        return first.merge(second)[["id", "b_label", "a_label", "a_score", "b_score"]]

    case.write_pair(convert_two_models)

    assert get_names(case.ws.import_("in")) == ["a_score", "b_score"]
    case.assert_stored("a_score")
    case.assert_stored("b_score", case.oof.pred**3, case.test.pred**3)


def test_probabilities_above_one_half_are_not_taken_for_confidences(working_directory):
    case = create_case(working_directory)
    oof, test = expit(case.oof.pred), expit(case.test.pred)  # a sigmoid applied twice
    write_file("oof_m.csv", case.oof.assign(pred=oof, label=case.train.y))
    write_file("test_m.csv", case.test.assign(pred=test, y=0))
    write_file("oof_n.csv", case.oof.assign(pred=oof, pred_label=oof > 0.6))
    write_file("test_n.csv", case.test.assign(pred=test, pred_label=test > 0.6))

    case.ws.import_("in")

    case.assert_stored("m", oof, test)
    case.assert_stored("n", oof, test)


def test_class_probabilities_are_preferred_to_a_confidence(working_directory):
    case = create_case(working_directory)
    case.write_pair(lambda table: convert_to_confidence(table).assign(p0=1 - table.pred, p1=table.pred))
    assert get_names(case.ws.import_("in")) == ["m"]
    case.assert_stored("m")


def test_confidence_in_unknown_labels_is_refused_unless_space_is_raw(working_directory):
    case = create_case(working_directory)
    table = convert_to_confidence(case.oof, ("label", "score"), labels=("NEGATIVE", "POSITIVE"))
    path = write_file("oof_m.csv", table)

    with pytest.raises(blendr.InputError, match=r"'score' .* confidence in column 'label'"):
        case.ws.import_(path)
    case.ws.import_(path, space="raw")

    np.testing.assert_allclose(case.ws.load("m").oof[:, 0], table.score)


def test_multiclass_remainder_is_divided_among_the_other_classes(working_directory):
    case = create_case(working_directory, "multiclass", "logloss")
    table = pd.DataFrame({"prediction_label": ["dog", "eel"], "prediction_score": [0.8, 0.4]})
    path = write_file("oof_m.csv", pd.concat([table] * (TRAIN_ROW_COUNT // 2)))

    case.ws.import_(path)

    np.testing.assert_allclose(case.ws.load("m").oof[:2], [[0.1, 0.8, 0.1], [0.3, 0.3, 0.4]])


@pytest.mark.parametrize("metric", ["qwk", "rmse"])
def test_predicted_rating_is_used_instead_of_its_confidence(working_directory, metric):
    case = create_case(working_directory, "ordinal", metric)
    ratings = pd.qcut(case.oof.pred, 4, labels=False) + 1
    confidence = np.random.default_rng(0).uniform(0.3, 1, TRAIN_ROW_COUNT)
    path = write_file("oof_m.csv", case.oof[["id"]].assign(prediction_label=ratings, prediction_score=confidence))

    case.ws.import_(path)

    np.testing.assert_array_equal(case.ws.load("m").oof[:, 0], ratings)


def test_confidence_is_converted_for_each_of_several_targets(working_directory):
    data_directory = working_directory.parent / "data"
    train, test = write_competition(data_directory)
    train.assign(z=(train.a > train.b).astype(int)).to_csv(data_directory / "train.csv", index=False)
    test[["id"]].assign(y=0, z=0).to_csv(data_directory / "sample_submission.csv", index=False)
    ws = blendr.init(data_directory, "auc")
    expected = expit(train[["a", "b"]].to_numpy())
    first = convert_to_confidence(train[["id"]].assign(pred=expected[:, 0]), ("y_label", "y_score"))
    second = convert_to_confidence(train[["id"]].assign(pred=expected[:, 1]), ("z_label", "z_score"))

    ws.import_(write_file("oof_m.csv", first.merge(second)))

    np.testing.assert_allclose(ws.load("m").oof, expected)
