"""Your own features and your own scikit-learn estimator."""

import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

import blendr


def row_summaries(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(gaps=table.isna().sum(axis=1), total=table.select_dtypes("number").sum(axis=1))


ws = blendr.open()
ws.train("mine", ExtraTreesRegressor(50, min_samples_leaf=10), features=["grouped", row_summaries])
