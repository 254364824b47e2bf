"""Level 2: models that are trained on the other members' predictions. Run it after the other scripts."""

import blendr
from blendr.models import ExtraTrees, Linear, RandomBasis

ws = blendr.open()
trees = ExtraTrees(n_estimators=60, min_samples_leaf=15, max_features="sqrt")
ws.train("level2_trees", trees, inputs="*", features="raw")
ws.train("level2_basis", RandomBasis(), inputs="*", features="raw")
ws.train("level2_linear", Linear(alpha=100), inputs="*", features="raw")
