"""Category codes do not depend on a column's dtype."""

import numpy as np
import pandas as pd
import pytest

from blendr.features.categories import CategoryEncoder


@pytest.mark.parametrize("dtype", ["float64", "float32", "Int64", "category"])
def test_known_missing_and_unseen_numbers_get_their_codes(dtype):
    encoder, _ = CategoryEncoder.fit_transform(pd.Series([30, 10, 20, 10]))

    codes = encoder.transform(pd.Series([20, np.nan, 99, 10, 30]).astype(dtype))

    assert codes.tolist() == [2, 0, 4, 1, 3]
