"""The actions of the search. Each derives a candidate from a parent: a member that has weight in the blend."""

from dataclasses import dataclass, replace

import numpy as np
import optuna

from blendr import models
from blendr.competition.competition import Competition
from blendr.errors import InputError
from blendr.features import ExtraStatistics
from blendr.models.booster import Booster, get_default_schedule
from blendr.search.portfolio import list_search_models, list_search_steps
from blendr.store import MemberMetadata
from blendr.training.config import MemberConfig
from blendr.training.dataset_builder import has_user_steps
from blendr.training.feature_sets import resolve_steps

MIN_LEARNING_RATE = 0.008
MAX_EPOCH_COUNT = 200
PARAMETER_CHANGE_PROBABILITY = 0.5
# Their predictions depend little or not at all on the seed.
DETERMINISTIC_MODELS = (models.Linear, models.Lasso, models.Neighbours, models.SVM, models.Tree)


@dataclass(frozen=True)
class Parent:
    """A stored member's `config`, its metadata `info`, and its mean `fit_seconds`."""

    config: MemberConfig
    info: MemberMetadata
    fit_seconds: float


@dataclass(frozen=True)
class Variation:
    """A derived `config`. One fit takes about `cost_factor` times the parent's, plus a fit of `relative_cost`."""

    config: MemberConfig
    cost_factor: float
    relative_cost: float = 0.0


class VariationFactory:
    """Has one method per action, which returns None where the action does not apply to the parent."""

    def __init__(self, competition: Competition, rng: np.random.Generator) -> None:
        self._competition = competition
        self._rng = rng
        self._steps = list_search_steps(competition)
        self._models = list_search_models()

    def change_seed(self, parent: Parent) -> Variation | None:
        """Keep the configuration; the sampler gives every candidate a new seed."""
        return None if isinstance(parent.config.model, DETERMINISTIC_MODELS) else Variation(parent.config, 1)

    def add_rounds(self, parent: Parent) -> Variation | None:
        """Halve a booster's learning rate, which doubles its rounds, or double a network's epochs."""
        model = parent.config.model
        if isinstance(model, Booster):
            params = model.get_user_params()
            learning_rate = round(params.get("learning_rate", self._get_default_learning_rate(parent)) / 2, 4)
            if learning_rate < MIN_LEARNING_RATE:
                return None
            changes = {"n_estimators": 2 * params["n_estimators"]} if "n_estimators" in params else {}
            return Variation(replace(parent.config, model=model.with_params(learning_rate=learning_rate, **changes)), 2)
        if isinstance(model, models.NeuralNet | models.RealMLP):
            epoch_count = 2 * max(count or 1 for count in parent.info.get("fold_rounds", [1]))
            if (model.epochs or 0) < epoch_count <= MAX_EPOCH_COUNT:
                return Variation(replace(parent.config, model=model.with_params(epochs=epoch_count)), 2)
        return None

    def _get_default_learning_rate(self, parent: Parent) -> float:
        competition = self._competition
        row_count = len(next(iter(competition.training_folds))[0])
        column_count = len(parent.info.get("feature_importances", competition.feature_names))
        return get_default_schedule(row_count, column_count, competition.target.y.shape[1])[0]

    def change_features(self, parent: Parent) -> Variation | None:
        """Add one of the search's steps, or remove it if the parent has it."""
        steps = resolve_steps(parent.config.features, self._competition.root)
        if has_user_steps(steps):  # the recipe could not name the user's code
            return None
        step = self._steps[self._rng.integers(len(self._steps))]
        other_steps = [other for other in steps if type(other) is not type(step)]
        if len(other_steps) < len(steps):
            return Variation(replace(parent.config, features=other_steps or None), 1)
        ranks = {type(other): rank for rank, other in enumerate(self._steps)}
        is_later = [ranks.get(type(other), -1) > ranks[type(step)] for other in steps]
        index = 0 if isinstance(step, ExtraStatistics) else [*is_later, True].index(True)
        return Variation(replace(parent.config, features=[*steps[:index], step, *steps[index:]]), 1.5)

    def toggle_extra_rows(self, parent: Parent) -> Variation | None:
        """Train on the workspace's extra rows, or without them if the parent trains on them."""
        extra = self._competition.extra
        if extra is None:
            return None
        if parent.config.extra:
            return Variation(replace(parent.config, extra=None), 1)
        return Variation(replace(parent.config, extra=True), 1 + len(extra) / len(self._competition.ids))

    def change_parameters(self, parent: Parent) -> Variation | None:
        """Draw about half of the parameters of the model's search space again."""
        model = parent.config.model
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(int(self._rng.integers(2**31))))
        try:
            drawn = model.space(study.ask())
        except InputError:  # the model has no search space
            return None
        changes = {name: value for name, value in drawn.items() if self._rng.random() < PARAMETER_CHANGE_PROBABILITY}
        return Variation(replace(parent.config, model=model.with_params(**changes or drawn)), 1.5)

    def change_model(self, parent: Parent) -> Variation | None:
        """Fit another installed algorithm to the parent's features."""
        model, relative_cost = self._models[self._rng.integers(len(self._models))]
        if type(model) is type(parent.config.model):
            return None
        return Variation(replace(parent.config, model=model), 0.5, relative_cost)
