"""Converting a stored member's predictions to the decisions that the metric scores."""

from blendr.competition.competition import Competition
from blendr.metrics.rules import DecisionRule
from blendr.store import Member
from blendr.typing import AnyArray


def get_test_decisions(competition: Competition, member: Member) -> AnyArray:
    """Return a blend's stored decisions, or else the test predictions under a rule fitted to the OOF predictions."""
    if "test_answers" in member.arrays and member.info["metric"] == competition.settings.metric_label:
        return member.arrays["test_answers"]
    test = competition.metric.clip_probabilities(competition.target.task, member.arrays["test"].astype(float))
    return fit_member_rule(competition, member)(test)


def fit_member_rule(competition: Competition, member: Member) -> DecisionRule:
    """Return the decision rule fitted to the OOF predictions of `member`."""
    metric, target = competition.metric, competition.target
    scored_mask = competition.get_scored_mask(member.oof)
    oof = metric.clip_probabilities(target.task, member.oof[scored_mask].astype(float))
    return metric.learn_rule(target[scored_mask], oof, refine=True)
