"""Boosters that grow or score their trees in other ways."""

import blendr
from blendr.models import LightGBM, XGBoost

ws = blendr.open()
other_loss = {"binary": "l2", "multiclass": "multiclassova"}.get(ws.competition.target.task.kind, "l1")

ws.train("lgbm_other_loss", LightGBM(objective=other_loss))
ws.train("lgbm_dart", LightGBM(boosting="dart", learning_rate=0.1, n_estimators=200))
ws.train("lgbm_linear_leaves", LightGBM(linear_tree=True, linear_lambda=10, num_leaves=15))
ws.sweep("xgb", XGBoost(), max_depth=[3, 9])
