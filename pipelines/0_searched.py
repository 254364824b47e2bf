"""The strongest members on large tables: they also see the exact values of numbers, and any extra rows."""

from _table import HUGE, check_size, compute_size, get_extra_steps

import blendr
from blendr.features import Digits, FeatureSearch, NumbersAsCategories
from blendr.models import LightGBM, NeuralNet, SelfSupervisedNet, XGBoost

ws = blendr.open()
extra_steps = get_extra_steps(ws)
searched = [*extra_steps, FeatureSearch()]
categories = [*extra_steps, NumbersAsCategories(min_values=25)]
size = compute_size(ws)
learning_rate = round(min(0.04 * size / len(ws.y), 0.15), 3) if size <= HUGE else None  # higher with more classes

ws.train("lgbm_searched", LightGBM(learning_rate=learning_rate, feature_fraction=0.45), features=searched)
ws.train("net_categories", NeuralNet(learning_rate=0.004, weight_decay=0.07), features=categories)
if check_size(ws, "a second net and xgb_digits", HUGE):
    if len(ws.y) >= 300_000:  # enough rows to learn how the columns depend on each other
        ws.train("net_masked", SelfSupervisedNet(), features=[NumbersAsCategories(min_values=25)])
    else:
        ws.train("net_searched", NeuralNet(layers=[256, 128, 64], learning_rate=0.003), features=searched)
    ws.train("xgb_digits", XGBoost(colsample_bynode=0.3), features=[*categories, Digits()])
