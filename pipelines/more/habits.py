"""What competitors often try. For more rows to train on, add extra="original.csv"."""

import blendr
from blendr.models import LightGBM, Linear

ws = blendr.open()
linear = ws.train("linear", Linear())
ws.train("lgbm_from_linear", LightGBM(num_leaves=15), boost_from=linear)
ws.train("lgbm_pseudo", LightGBM(), pseudo_labels=0.5)
ws.train("lgbm_refit", LightGBM(), seeds=2, refit=True)
