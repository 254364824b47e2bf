"""A feature function that reorders its rows never misaligns them."""

import numpy as np
import pandas as pd
import pytest

import blendr
from blendr.features import Function

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"shop": RNG.integers(10, size=300), "city": RNG.choice(list("xyz"), 300), "a": RNG.random(300)})
SHOPS = pd.DataFrame({"shop": np.arange(10)[::-1]})


def sort_and_reset(table):
    return table.sort_values("shop", kind="stable").reset_index(drop=True)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda table: table.sort_values("shop"),
        sort_and_reset,
        lambda table: sort_and_reset(table).drop(columns="shop"),
        lambda table: sort_and_reset(table).sort_values("city"),
        lambda table: SHOPS.merge(table, on="shop"),
        lambda table: table.set_index("shop").sort_index(),
        lambda table: table.groupby("shop")[["a"]].apply(lambda group: group),
    ],
)
def test_reordered_rows_are_restored(reorder):
    output = Function(lambda table: reorder(table).assign(double=lambda rows: 2 * rows.a))(FRAME)
    assert output.double.tolist() == (2 * FRAME.a).tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda table: sort_and_reset(table)[["a"]] * 2,
        lambda table: sort_and_reset(table).a.to_numpy(),
        lambda table: sort_and_reset(table).assign(a=lambda rows: rows.a * 2),
    ],
)
def test_reordered_rows_that_cannot_be_identified_are_refused(function):
    with pytest.raises(blendr.InputError, match="changed the order of the rows"):
        Function(function)(FRAME)


@pytest.mark.parametrize(
    "function",
    [
        lambda table: table[["a"]].to_numpy() * 2,
        lambda table: pd.DataFrame({"stored": np.arange(300) ** 2}),
        lambda table: pd.DataFrame({"stored": np.arange(300), "is_large": table.shop.to_numpy() > 7}),
        lambda table: table.groupby("shop").a.shift().to_numpy(),
        lambda table: table.merge(SHOPS, on="shop", how="left").assign(a=lambda rows: rows.a * 2),
        lambda table: table.reset_index(drop=True).assign(city=table.city.to_numpy()[::-1]),
    ],
)
def test_rows_in_input_order_are_left_unchanged(function):
    expected = pd.DataFrame(function(FRAME)).rename(columns=str)
    pd.testing.assert_frame_equal(Function(function)(FRAME), expected)
