"""The pipeline script of classic.py: one tuned LightGBM, and 61 tree ensembles with random settings."""

import numpy as np

import blendr
from blendr.features import Counts, RandomColumns, TargetEncoding
from blendr.models import ExtraTrees, LightGBM, RandomForest, XGBoost

ws = blendr.open()
ws.tune("tuned", LightGBM(), trials=24, keep=1)

rng = np.random.default_rng(0)
for seed in range(61):
    column_fraction, leaf_size = round(rng.uniform(0.3, 0.9), 2), int(rng.choice([2, 5, 10, 30]))
    fixed_rounds = {"learning_rate": 0.1, "n_estimators": 200, "early_stopping_rounds": 0}
    leaf_count = int(2 ** rng.uniform(4, 8))
    models = [
        LightGBM(
            num_leaves=leaf_count, feature_fraction=column_fraction, min_data_in_leaf=2 * leaf_size, **fixed_rounds
        ),
        LightGBM(
            num_leaves=2 * leaf_count,
            feature_fraction=column_fraction,
            min_data_in_leaf=leaf_size,
            extra_trees=True,
            **fixed_rounds,
        ),
        XGBoost(
            max_depth=int(rng.integers(6, 12)),
            colsample_bynode=column_fraction,
            min_child_weight=3 * leaf_size,
            **fixed_rounds,
        ),
        ExtraTrees(n_estimators=40, max_features=column_fraction, min_samples_leaf=min(leaf_size, 5)),
        RandomForest(n_estimators=40, max_features=column_fraction / 2, min_samples_leaf=min(leaf_size, 5)),
    ]
    features = [None, [Counts(), TargetEncoding(pairs=True)], RandomColumns(0.7, seed=seed)][seed % 3]
    model = models[seed % len(models)]
    ws.train(f"{model.algorithm.lower()}_{seed}", model, features=features, seeds=[seed])
