"""Proposing candidates: the portfolio first, and then variations of the blend's members, by gain per second."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from blendr.errors import BlendrError
from blendr.search.history import SearchHistory
from blendr.search.portfolio import (
    PortfolioEntry,
    build_portfolio,
    build_stacked_entries,
    find_user_feature_sets,
    is_large,
)
from blendr.search.variation import Parent, Variation, VariationFactory
from blendr.store import MemberMetadata
from blendr.training.config import MemberConfig
from blendr.training.fingerprint import compute_fingerprint
from blendr.training.inputs import MemberInputs
from blendr.training.recipe_parser import parse_recipe
from blendr.training.trainer import Trainer

PORTFOLIO_ACTION = "portfolio"
MODEL_ACTION = "model"
SEED_ACTION = "seed"
STACK_ACTION = "stack"
VARIATIONS: dict[str, Callable[[VariationFactory, Parent], Variation | None]] = {
    "features": VariationFactory.change_features,
    "rounds": VariationFactory.add_rounds,
    MODEL_ACTION: VariationFactory.change_model,
    "parameters": VariationFactory.change_parameters,
    "extra rows": VariationFactory.toggle_extra_rows,
    SEED_ACTION: VariationFactory.change_seed,
}
# The relative frequency of each action before anything is measured.
ACTION_PRIORS = {
    "features": 3,
    "rounds": 2,
    MODEL_ACTION: 2,
    "parameters": 2,
    "extra rows": 1,
    SEED_ACTION: 1,
    STACK_ACTION: 1,
}
# A large table allows few candidates, so more of them continue a member that is known to help.
LARGE_ACTION_PRIORS = {"features": 2, "rounds": 2, "parameters": 1, "extra rows": 2, SEED_ACTION: 4, STACK_ACTION: 1}
MAX_DRAW_COUNT = 100  # for one proposal that is new and fits the remaining time
MIN_INPUT_COUNT = 4  # for a stacked candidate
INPUT_GROWTH_FACTOR = 2  # between two batches of stacked candidates
MAX_SEED = 10_000


@dataclass
class Proposal:
    """A candidate before training.

    Attributes
    ----------
    config : MemberConfig
    action : str
        `PORTFOLIO_ACTION`, or a key of `ACTION_PRIORS`.
    fit_seconds : float
        The estimated time of one fit.
    relative_cost : float
        As in `PortfolioEntry`; 0 unless the candidate is from the portfolio.
    """

    config: MemberConfig
    action: str
    fit_seconds: float
    relative_cost: float = 0.0

    @property
    def is_searched(self) -> bool:
        """Whether the candidate was chosen by results on the screening folds."""
        return self.action != PORTFOLIO_ACTION

    @property
    def key(self) -> str:
        """Equal for proposals that are not worth trying twice. Only the action that changes the seed includes it."""
        return repr(self.config if self.action == SEED_ACTION else replace(self.config, seeds=1))


class CandidateSampler:
    """The source of the candidates of `grow`.

    Parameters
    ----------
    trainer : Trainer
    feature_set_names : list of str
        The workspace's named feature sets.
    seed : int

    Attributes
    ----------
    history : SearchHistory
    queued_entries : list of PortfolioEntry
        The entries of the portfolio that are not yet proposed.
    action_priors : dict of str to float
    """

    def __init__(self, trainer: Trainer, feature_set_names: list[str], seed: int) -> None:
        self._competition = competition = trainer.competition
        self._history_path = trainer.cache_directory / "grow" / f"{self._compute_history_key()}.json"
        self.history = SearchHistory.read(self._history_path)
        self.action_priors: dict[str, float] = dict(LARGE_ACTION_PRIORS if is_large(competition) else ACTION_PRIORS)
        self._proposed_keys = set(self.history.finished)
        # With a constant seed, a resumed search would repeat its first draws.
        self._rng = np.random.default_rng([abs(seed), len(self.history.finished)])
        self._factory = VariationFactory(competition, self._rng)
        self._parents: list[Parent] = []
        self._parent_weights: list[float] = []
        self._member_infos: list[MemberMetadata] = []
        self._stacked_entries: list[PortfolioEntry] = []
        self._stacked_input_count = 0
        entries = build_portfolio(competition, find_user_feature_sets(competition.root, feature_set_names))
        self.queued_entries = [entry for entry in entries if repr(entry.config) not in self._proposed_keys]

    def _compute_history_key(self) -> str:
        competition = self._competition
        provenance = competition.provenance
        row_digests = [provenance.fingerprint[key] for key in ("rounded_rows", "test_rows", "folds")]
        data_digests = row_digests, provenance.train_columns, provenance.test_columns, competition.extra
        return compute_fingerprint(data_digests, competition.settings.metric_label)[:16]

    def update_members(self, weighted_members: list[tuple[MemberMetadata, float]]) -> None:
        """Take the level-1 members as the inputs of stacked candidates, and those that have weight as parents."""
        self._member_infos = sorted((info for info, _ in weighted_members), key=itemgetter("name"))
        self._parents, self._parent_weights = [], []
        for info, weight in weighted_members:
            config = parse_recipe(info.get("recipe")) if weight > 0 and info["kind"] == "trained" else None
            if config is None or config.inputs is not None or (config.extra and self._competition.extra is None):
                continue
            fit_count = len(config.seed_list) * (config.folds or len(self._competition.folds))
            parent = Parent(replace(config, seeds=1, folds=None), info, info["seconds"] / fit_count)
            self._parents.append(parent)
            # A member's share of the blend's variance is quadratic in its weight. Small tables give noisy weights.
            weight_exponent = 2 if is_large(self._competition) else 1
            self._parent_weights.append(weight**weight_exponent / math.sqrt(parent.fit_seconds + 0.2))

    def propose_candidate(self, max_fit_seconds: float) -> Proposal | None:
        """Return the next candidate whose fits take at most `max_fit_seconds` each, or None if there is none now."""
        for entry in self.queued_entries:
            fit_seconds = self._estimate_fit_seconds(entry.relative_cost)
            if fit_seconds <= max_fit_seconds:
                self.queued_entries.remove(entry)
                self._proposed_keys.add(repr(entry.config))
                return Proposal(entry.config, PORTFOLIO_ACTION, fit_seconds, entry.relative_cost)
        if self.queued_entries and not self.history.unit_seconds:
            return None
        actions = list(self.action_priors)
        weights = [self.action_priors[action] * self.history.compute_rate_ratio(action) ** 2 for action in actions]
        for _ in range(MAX_DRAW_COUNT if actions else 0):
            action = actions[self._draw_index(weights)]
            proposal = self._propose_stack(max_fit_seconds) if action == STACK_ACTION else self._vary_parent(action)
            if proposal and proposal.fit_seconds <= max_fit_seconds and proposal.key not in self._proposed_keys:
                self._proposed_keys.add(proposal.key)
                return proposal
        return None

    def _estimate_fit_seconds(self, relative_cost: float) -> float:
        """Before the first measurement, only entries that cost no more than the unit may start."""
        fit_seconds = self.history.estimate_fit_seconds(relative_cost)
        if fit_seconds is None:
            return 0.0 if relative_cost <= 1 else math.inf
        return fit_seconds

    def _draw_index(self, weights: list[float]) -> int:
        return int(self._rng.choice(len(weights), p=np.divide(weights, sum(weights))))

    def _vary_parent(self, action: str) -> Proposal | None:
        if not self._parents:
            return None
        parent = self._parents[self._draw_index(self._parent_weights)]
        try:
            variation = VARIATIONS[action](self._factory, parent)
        except BlendrError:  # the parent's feature set no longer exists
            return None
        if variation is None:
            return None
        fit_seconds = variation.cost_factor * parent.fit_seconds + self._estimate_fit_seconds(variation.relative_cost)
        return Proposal(replace(variation.config, seeds=[int(self._rng.integers(1, MAX_SEED))]), action, fit_seconds)

    def _propose_stack(self, max_fit_seconds: float) -> Proposal | None:
        """Propose each level-2 model once, on the current members, and again whenever their count has doubled."""
        infos = self._member_infos
        inputs = MemberInputs({info["name"]: info["hash"] for info in infos})
        if len(infos) >= max(MIN_INPUT_COUNT, INPUT_GROWTH_FACTOR * self._stacked_input_count):
            self._stacked_entries, self._stacked_input_count = build_stacked_entries(self._competition), len(infos)
        for entry in self._stacked_entries:
            fit_seconds = self._estimate_fit_seconds(entry.relative_cost)
            if fit_seconds <= max_fit_seconds:
                self._stacked_entries.remove(entry)
                return Proposal(replace(entry.config, inputs=inputs), STACK_ACTION, fit_seconds)
        return None

    def record_fit_seconds(self, proposal: Proposal, fit_seconds: float) -> None:
        """Record the time of one fit, from which that of the remaining entries of the portfolio is estimated."""
        if proposal.relative_cost:
            self.history.unit_seconds[proposal.key] = fit_seconds / proposal.relative_cost

    def record_outcome(self, proposal: Proposal, gain: float, seconds: float) -> None:
        """Record the relative loss reduction `gain` that `proposal` gives for `seconds` of training."""
        if proposal.is_searched and seconds > 0:
            self.history.outcomes.append((proposal.action, max(gain, 0.0), seconds))

    def mark_finished(self, proposal: Proposal) -> None:
        """Record that a proposal was stored or rejected, so that a later search does not repeat it."""
        self.history.finished.append(proposal.key)
        self.history.write(self._history_path)
