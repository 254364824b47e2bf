"""Diversity from samples of the rows and subsets of the columns."""

import blendr
from blendr.features import BestColumns, RandomColumns
from blendr.models import Bagging, LightGBM, Neighbours

ws = blendr.open()
ws.train("knn_bagged", Bagging(Neighbours(k=5), bags=5, columns=0.7))
ws.train("lgbm_bootstrap", Bagging(LightGBM(), bags=3))
ws.train("lgbm_random_half", LightGBM(), features=RandomColumns(0.5, seed=1))
ws.train("lgbm_best_half", LightGBM(), features=BestColumns(0.5))
