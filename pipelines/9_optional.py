"""Models from optional libraries, where they are installed. They use a GPU if there is one."""

from _table import LARGE, check_size, get_extra_steps

import blendr
from blendr.features import NumbersAsCategories
from blendr.models import CatBoost, RealMLP

ws = blendr.open()
steps = get_extra_steps(ws)
catboost = CatBoost(task_type="auto", n_estimators=350, learning_rate=0.1)
if len(ws.y) > 30_000:  # enough rows to learn an effect for each value, and to use every round
    steps.append(NumbersAsCategories(min_values=25))
    catboost = catboost.with_params(learning_rate=0.12, early_stopping_rounds=0)

for name, model in {"catboost_fast": catboost, "realmlp": RealMLP()}.items():
    if not model.is_installed():
        print(f"Skipped {name}: it needs `pip install '.[{model.extra}]'` in a clone of blendr.")
    elif check_size(ws, name, LARGE):
        ws.train(name, model, features=steps)
