"""A search that keeps the trials which blend best. Raise `trials`, and it goes on from where it was."""

import blendr
from blendr.models import LightGBM

ws = blendr.open()
ws.tune("lgbm_tuned", LightGBM(), trials=16, keep=3)
