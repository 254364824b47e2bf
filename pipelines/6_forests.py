"""Forests."""

from _table import MEDIUM, check_size

import blendr
from blendr.models import ExtraTrees, RandomForest

ws = blendr.open()
if check_size(ws, "the forests", MEDIUM):
    ws.train("random_forest", RandomForest())
    ws.sweep("extra_trees", ExtraTrees(), min_samples_leaf=[1, 8])
