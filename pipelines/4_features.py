"""The same learners on other features. The sets are in _features.py."""

from _table import LARGE, check_size

import blendr
from blendr.models import LightGBM, Linear

ws = blendr.open()
if check_size(ws, "the members on named feature sets", LARGE):
    ws.train("lgbm_encoded", LightGBM(num_leaves=15, feature_fraction=0.4), features="encoded")
    ws.train("linear_encoded", Linear(alpha=30), features="encoded")
    ws.train("lgbm_pairs", LightGBM(num_leaves=15, feature_fraction=0.4), features="pairs")
    ws.train("lgbm_nearby", LightGBM(), features="nearby")
