from decimal import ROUND_FLOOR, Decimal

import numpy as np
import pandas as pd
import pytest

import blendr
from blendr import features
from blendr.features.timeline import Timeline


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("decimal_count", [0, 1, 2, 3])
def test_digits_match_the_decimal_text(decimal_count, dtype):
    multiples = np.random.default_rng(decimal_count).integers(-30_000, 30_000, size=500)
    output = features.Digits()(pd.DataFrame({"x": (multiples / 10**decimal_count).astype(dtype)}))
    assert output.shape[1] == 5
    for index in range(4):
        expected = [int(f"{abs(multiple):05d}"[-1 - index]) for multiple in multiples]
        assert output[f"x digit at {10.0 ** (index - decimal_count):g}"].tolist() == expected


def test_roundings_match_decimal_arithmetic():
    texts = [f"{value:.3f}" for value in np.random.default_rng(0).uniform(-2, 3, size=2000)]
    output = features.Roundings()(pd.DataFrame({"x": [float(text) for text in texts]}))
    assert list(output) == ["x", "x rounded to 0.1", "x rounded to 0.01"]
    for step in (Decimal("0.1"), Decimal("0.01")):
        expected = [float((Decimal(text) + step / 2).quantize(step, ROUND_FLOOR)) for text in texts]
        np.testing.assert_allclose(output[f"x rounded to {step}"], expected, atol=1e-12)


def test_default_columns_exclude_continuous_and_few_valued_numbers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"continuous": rng.normal(size=900), "flag": rng.integers(2, size=900), "age": rng.integers(18, 90, size=900)}
    )
    frame["text"] = frame.age.astype(str)
    assert list(features.Digits()(frame))[4:] == ["age digit at 1"]
    output = features.NumbersAsCategories()(frame)
    assert list(output)[4:] == ["age as category"]
    assert output["age as category"].dtype == "category"
    assert output["age as category"].tolist() == frame.age.tolist()
    assert list(features.NumbersAsCategories(min_values=100)(frame)) == list(frame)


@pytest.mark.parametrize("step", [features.Digits("x"), features.Roundings("x"), features.NumbersAsCategories("x")])
def test_missing_values_stay_missing_and_text_is_refused(step):
    output = step(pd.DataFrame({"x": [*np.arange(200) / 4, np.inf, None]}))
    assert output.shape[1] > 1
    assert output.iloc[-1].isna().all()
    with pytest.raises(blendr.InputError, match="'x' does not hold numbers"):
        step(pd.DataFrame({"x": ["a", "b"]}))


@pytest.mark.parametrize("step", [features.Digits(), features.Roundings(), features.NumbersAsCategories()])
def test_later_rows_do_not_change_earlier_rows_with_a_time_column(step):
    frame = pd.DataFrame({"x": np.random.default_rng(0).integers(100, 160, size=800) * 3.0})
    changed = frame.assign(x=np.where(frame.index < 400, frame.x, frame.index * 1000.123))
    timeline = Timeline(np.arange(800.0), warmup_end=399)
    assert step(frame, timeline).shape[1] > 1
    pd.testing.assert_frame_equal(
        step(frame, timeline)[:400].astype(float), step(changed, timeline)[:400].astype(float)
    )
