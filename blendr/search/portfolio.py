"""The configurations that `grow` starts from, and the steps and models that its search draws from."""

from dataclasses import dataclass
from pathlib import Path

from blendr import features, models
from blendr.competition.competition import Competition
from blendr.features.base import Step
from blendr.training.config import MemberConfig
from blendr.training.feature_sets import load_feature_sets, resolve_steps
from blendr.training.fingerprint import compute_fingerprint
from blendr.training.starters import STARTER_PIPELINES_DIRECTORY

MIN_LARGE_ROW_COUNT = 40_000  # above this, kernels, neighbours and forests add little to boosters and networks
MIN_SELF_SUPERVISED_ROW_COUNT = 300_000


@dataclass(frozen=True, eq=False)
class PortfolioEntry:
    """A `config`, and the time of its fit as a multiple of that of the portfolio's first LightGBM."""

    config: MemberConfig
    relative_cost: float


def is_large(competition: Competition) -> bool:
    """Return whether the train table gets the portfolio of large tables."""
    return len(competition.ids) >= MIN_LARGE_ROW_COUNT


def find_user_feature_sets(root: Path, names: list[str]) -> list[str]:
    """Return those `names` of the feature sets in the workspace `root` that differ from every starter set."""
    starter_sets = load_feature_sets(STARTER_PIPELINES_DIRECTORY.parent)
    starter_fingerprints = {compute_fingerprint(resolve_steps(steps, root)) for steps in starter_sets.values()}
    return [name for name in names if compute_fingerprint(resolve_steps(name, root)) not in starter_fingerprints]


def build_portfolio(competition: Competition, user_set_names: list[str]) -> list[PortfolioEntry]:
    """Return the installed first candidates in order, with a LightGBM for each of `user_set_names` among them."""
    build_entries = _build_large_entries if is_large(competition) else _build_small_entries
    first_entries, later_entries = build_entries(competition)
    user_cost = 6 if is_large(competition) else 1.2
    entries = [
        _create_entry(models.Linear(alpha=10), [], 0),  # fast, so that any budget produces a blend
        *first_entries,
        *(PortfolioEntry(MemberConfig(models.LightGBM(num_leaves=24), name), user_cost) for name in user_set_names),
        *later_entries,
    ]
    return [entry for entry in entries if entry.config.model.is_installed()]


def _get_extra_steps(competition: Competition) -> list[Step]:
    return [] if competition.extra is None else [features.ExtraStatistics()]


def _create_entry(model: models.Model, steps: list[Step], relative_cost: float, extra: bool = False) -> PortfolioEntry:
    return PortfolioEntry(MemberConfig(model, steps or None, extra=extra), relative_cost)


def _build_small_entries(competition: Competition) -> tuple[list[PortfolioEntry], list[PortfolioEntry]]:
    """Return diverse models, mostly in the order that benchmarks/search/portfolio.py selects."""
    extra_steps = _get_extra_steps(competition)
    has_extra = bool(extra_steps)
    pairs: list[Step] = [features.Pairs(), features.Components()]
    encoded = [*extra_steps, features.Counts(), features.TargetEncoding(pairs=True)]
    small_trees = models.LightGBM(num_leaves=15, feature_fraction=0.4)
    narrow_net = models.NeuralNet(layers=[64, 64, 64], roughness=0.3, dropout=0, learning_rate=0.005, weight_decay=0.5)
    first_entries = [
        _create_entry(models.LightGBM(), [], 1),
        *([_create_entry(models.LightGBM(), extra_steps, 2, extra=True)] if has_extra else []),
        _create_entry(models.GaussianProcess(smooth=True, rotate=True), [], 0.7),
        _create_entry(models.NeuralNet(layers=[64, 64], roughness=3, dropout=0, learning_rate=0.005), [], 0.4),
        _create_entry(small_trees, pairs, 1.2),
        _create_entry(models.Linear(alpha=30), encoded, 0.2),
        _create_entry(models.LightGBM(num_leaves=24), [features.Neighbourhoods()], 1.2),
    ]
    later_entries = [
        _create_entry(models.NeuralNet(layers=[128, 128, 128], roughness=0), [], 0.7, extra=has_extra),
        _create_entry(models.GaussianProcess(), [], 0.6),
        _create_entry(narrow_net, extra_steps, 0.5),
        _create_entry(models.Neighbours(k=5), [], 0.1),
        _create_entry(small_trees, [*extra_steps, features.FeatureSearch()], 1.2),
        _create_entry(models.ExtraTrees(min_samples_leaf=1), pairs, 2, extra=has_extra),
        _create_entry(models.NeuralNet(roughness=0.3), pairs, 0.7),
        _create_entry(models.XGBoost(), extra_steps, 0.6),
    ]
    return first_entries, later_entries


def _build_large_entries(competition: Competition) -> tuple[list[PortfolioEntry], list[PortfolioEntry]]:
    """Return a fast LightGBM, which measures the unit of cost, and then the strongest members first."""
    extra_steps = _get_extra_steps(competition)
    has_extra = bool(extra_steps)
    searched = [*extra_steps, features.FeatureSearch()]
    categories = [*extra_steps, features.NumbersAsCategories(min_values=25)]
    catboost = models.CatBoost(task_type="auto", n_estimators=350, learning_rate=0.12, early_stopping_rounds=0)
    # Those that equal a member of the default pipelines are not fitted again after `blendr run`.
    first_entries = [
        _create_entry(models.LightGBM(learning_rate=0.2, n_estimators=120, early_stopping_rounds=0), [], 1),
        _create_entry(models.LightGBM(learning_rate=0.04, feature_fraction=0.45), searched, 9),
        _create_entry(models.NeuralNet(learning_rate=0.004, weight_decay=0.07), categories, 4),
    ]
    networks = [_create_entry(models.NeuralNet(layers=[256, 128, 64], learning_rate=0.003), searched, 6)]
    if len(competition.ids) >= MIN_SELF_SUPERVISED_ROW_COUNT:
        exact_values: list[Step] = [features.NumbersAsCategories(min_values=25)]
        networks = [
            _create_entry(models.SelfSupervisedNet(), exact_values, 11),
            _create_entry(models.SelfSupervisedNet(objective="autoregressive"), exact_values, 6),
        ]
    later_entries = [
        *networks,
        _create_entry(models.XGBoost(colsample_bynode=0.3), [*categories, features.Digits()], 8, extra=has_extra),
        _create_entry(catboost, categories, 10),
        _create_entry(models.RealMLP(), categories, 10),
    ]
    return first_entries, later_entries


def build_stacked_entries(competition: Competition) -> list[PortfolioEntry]:
    """Return the level-2 models of pipelines/more/level2.py, without their inputs. A large table gets no forest."""
    trees = models.ExtraTrees(n_estimators=60, min_samples_leaf=15, max_features="sqrt")
    stackers = [models.RandomBasis(), *([] if is_large(competition) else [trees]), models.Linear(alpha=100)]
    return [PortfolioEntry(MemberConfig(model, "raw"), 1) for model in stackers]


def list_search_steps(competition: Competition) -> list[Step]:
    """Return the steps that the search adds to a member or removes from it, in the order in which they apply."""
    return [
        *_get_extra_steps(competition),
        features.Counts(),
        features.Aggregates(),
        features.Digits(),
        features.NumbersAsCategories(min_values=25),
        features.FeatureSearch(),
        features.Pairs(),
        features.Components(),
        features.Neighbourhoods(),
        features.TargetEncoding(pairs=True),
    ]


def list_search_models() -> list[tuple[models.Model, float]]:
    """Return each installed model that the search of a small table fits to a member's features, with its cost."""
    costs: list[tuple[models.Model, float]] = [
        (models.LightGBM(), 1),
        (models.XGBoost(), 1),
        (models.CatBoost(task_type="auto"), 4),
        (models.NeuralNet(), 1),
        (models.RealMLP(), 8),
        (models.TabM(), 15),
        (models.ExtraTrees(), 1),
        (models.GaussianProcess(), 1),
        (models.RandomBasis(), 0.5),
        (models.SVM(), 2),
    ]
    return [(model, cost) for model, cost in costs if model.is_installed()]
