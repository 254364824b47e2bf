"""Predictions that are saved as logarithms, as logits or on another scale than the target's."""

import re

import numpy as np
import pytest
from scipy.special import logit

from tests.helpers.importing import create_case, write_file


@pytest.mark.parametrize(
    ("kind", "metric", "transform", "option"),
    [
        ("regression", "rmse", lambda values: values / 100, "--scale 100"),
        ("regression", "rmsle", np.log1p, "--space log1p"),
        ("regression", "mae", np.log, "--space log"),
        ("binary", "logloss", logit, "--space logit"),
        ("binary", "logloss", lambda values: values * 100, "--scale 0.01"),
    ],
)
def test_error_names_the_option_that_corrects_the_scale(cli, working_directory, kind, metric, transform, option):
    case = create_case(working_directory, kind, metric)
    transformed_oof = case.oof.assign(pred=transform(case.oof.pred))
    write_file("both_oof.csv", transformed_oof)
    write_file("both_sub.csv", case.test.assign(pred=transform(case.test.pred)))
    write_file("mixed_oof.csv", transformed_oof)
    write_file("mixed_sub.csv", case.test)

    assert re.search(f"{option}[ ,.]", cli("import", "in", status=2))
    cli("import", "in", *option.split())

    case.assert_stored("both")
    case.assert_stored("mixed")


def test_one_logit_per_class_is_converted_to_the_positive_probability(cli, working_directory):
    case = create_case(working_directory)
    write_file("oof_m.npy", np.outer(logit(case.oof.pred), [-0.4, 0.6]))
    write_file("test_m.npy", np.outer(logit(case.test.pred), [-0.4, 0.6]))

    assert "--space logit" in cli("import", "in", status=2)
    cli("import", "in", "--space", "logit")

    case.assert_stored("m")
