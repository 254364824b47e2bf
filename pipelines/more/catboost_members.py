"""CatBoost. Needs `pip install catboost`."""

import blendr
from blendr.models import CatBoost

ws = blendr.open()
ws.train("catboost", CatBoost())
