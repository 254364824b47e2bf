"""LightGBM. The learning rate suits the table's size, and rows set aside decide the rounds."""

from _table import HUGE, LARGE, check_size

import blendr
from blendr.features import ExtraStatistics, FeatureSearch
from blendr.models import LightGBM

ws = blendr.open()
if check_size(ws, "lgbm", HUGE):
    ws.train("lgbm", LightGBM())
if check_size(ws, "the variants of lgbm", LARGE):
    ws.train("lgbm_shallow", LightGBM(num_leaves=6))
    ws.train("lgbm_extra", LightGBM(num_leaves=63, min_data_in_leaf=8, extra_trees=True))
    if ws.extra is not None:
        ws.train("lgbm_extra_rows", LightGBM(), features=[ExtraStatistics(), FeatureSearch()], extra=True)
