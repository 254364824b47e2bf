"""XGBoost."""

from _table import LARGE, check_size

import blendr
from blendr.models import XGBoost

ws = blendr.open()
if check_size(ws, "xgb", LARGE):
    ws.train("xgb", XGBoost())
