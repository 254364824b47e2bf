"""Leaks that show in what an unverified member adds to its peers. `contributions` has the statistics."""

from collections.abc import Iterator

import numpy as np

from blendr.audit.context import AuditContext, sample_rows
from blendr.audit.contributions import Contribution, Signature, evaluate_contributions
from blendr.audit.finding import LEAK_ADVICE, Finding
from blendr.audit.moments import Moments, compute_gains, compute_moments
from blendr.audit.samples import MIN_ROW_COUNT, MemberSample
from blendr.data.target import Target, Task
from blendr.typing import BoolArray, FloatArray

MIN_PROBABILITY = 1e-4
MIN_CONSENSUS_PROBABILITY = 0.003  # limits the working response of a misclassified row
MIN_LOGIT_Z_SCORE = 2.0
MAX_LOGIT_ELEMENT_COUNT = 3_000_000  # members x rows x outputs; beyond it, rows are sampled


def find_leaks(context: AuditContext) -> Iterator[Finding]:
    """Yield a finding for each unverified member that leaks, or is far better than its peers.

    Probabilities are tested twice: as values, and as logits, where stacks combine them and a leak near 0 or 1 shows.
    """
    members, is_remaining = context.moment_members, context.remaining_mask
    if not _has_evidence(context, is_remaining):
        return
    contributions = dict(_evaluate_members(context, context.moments, is_remaining))
    leaks = {index: contribution for index, contribution in contributions.items() if contribution.signature}
    is_probability = is_remaining & np.array([_is_probability(member) for member in members], dtype=bool)
    if context.task.is_classification and _has_evidence(context, is_probability):
        leaks = _revise_as_logits(context, leaks, is_probability)

    for index, contribution in contributions.items():
        name = members[index].name
        if index in leaks:
            yield _describe_leak(name, leaks[index])
        elif contribution.is_far_better:
            message = f"{name!r} removes {contribution.gain:.0%} of the other members' squared OOF error"
            yield Finding("leak", "note", [name], f"{message}: it is far better, or it leaks. {LEAK_ADVICE}")


def _revise_as_logits(
    context: AuditContext, leaks: dict[int, Contribution], is_probability: BoolArray
) -> dict[int, Contribution]:
    """Return `leaks` without the members that add nothing as logits, and with those that are overweighted there."""
    moments = _compute_logit_moments(context, is_probability)
    is_leak = np.isin(np.arange(len(is_probability)), list(leaks))
    suspect_indices, is_peer = np.flatnonzero(is_probability & is_leak), is_probability & ~is_leak
    # A gain that the peers' logits already contain comes from the curvature of the link function, not from labels.
    gains = compute_gains(moments, suspect_indices, np.flatnonzero(is_peer))
    cleared_indices = suspect_indices[gains * moments.row_count < MIN_LOGIT_Z_SCORE**2]
    leaks = {index: contribution for index, contribution in leaks.items() if index not in cleared_indices}
    for index, contribution in _evaluate_members(context, moments, is_peer):
        # The other signatures assume that folds are averaged in the space of the moments.
        if contribution.signature is Signature.OVERWEIGHTED:
            leaks[index] = contribution
    return leaks


def _has_evidence(context: AuditContext, is_included: BoolArray) -> bool:
    has_peers = np.count_nonzero(is_included) > 1
    return bool(len(context.target) >= MIN_ROW_COUNT and has_peers and not context.verified_mask[is_included].all())


def _evaluate_members(
    context: AuditContext, moments: Moments, is_included: BoolArray
) -> Iterator[tuple[int, Contribution]]:
    """Yield each unverified member's contribution. One with test predictions gets only peers that have them."""
    is_candidate, is_trusted = is_included & ~context.verified_mask, is_included & context.verified_mask
    for is_selected, is_eligible_peer in ((moments.has_test, moments.has_test), (~moments.has_test, is_included)):
        indices = np.flatnonzero(is_candidate & is_selected)
        if not indices.size:
            continue
        peer_indices = np.flatnonzero(is_trusted & is_eligible_peer)
        contributions = evaluate_contributions(moments, indices, peer_indices, context.folds.is_time_ordered)
        for index, contribution in contributions.items():
            is_trusted[index] = contribution.signature is None
            yield index, contribution


def _describe_leak(name: str, contribution: Contribution) -> Finding:
    signature = contribution.signature
    assert signature is not None
    effect = f"It claims {contribution.gain:.1%} of the other members' OOF error"
    return Finding("leak", "error", [name], f"{name!r} leaks the target: {signature.value}. {effect}. {LEAK_ADVICE}")


def _is_probability(member: MemberSample) -> bool:
    return bool(member.oof.values.min() >= 0 and member.oof.values.max() <= 1)


def _compute_logit_moments(context: AuditContext, is_included: BoolArray) -> Moments:
    """Return the moments of one Newton step of logistic regression from the members' median."""
    members = [member.predictions for member in context.moment_members]
    sample_size = MAX_LOGIT_ELEMENT_COUNT // (len(members) * context.task.output_count)
    sample_size = max(sample_size, len(context.sample_indices))
    row_indices = sample_rows(len(context.target), sample_size)
    oof = np.array([member.oof[row_indices] for member in members], dtype=np.float32)
    oof[~is_included] = 0.5
    # An exact 0 is clipped to half the smallest positive value. The bounds have shape (member_count, 1, 1).
    lower_bounds = oof.min(axis=(1, 2), keepdims=True, where=oof > 0, initial=0.1) / 2
    lower_bounds = lower_bounds.clip(MIN_PROBABILITY)

    is_multiclass = context.task.kind == "multiclass"

    def compute_logits(probabilities: FloatArray, lower_bound: FloatArray | float, consensus: FloatArray) -> FloatArray:
        clipped = np.clip(probabilities, lower_bound, 1 - lower_bound)
        logits: FloatArray = np.log(clipped if is_multiclass else clipped / (1 - clipped))
        if is_multiclass:  # softmax ignores a row's offset
            logits -= (logits * consensus).sum(axis=-1, keepdims=True) / consensus.sum(axis=-1, keepdims=True)
        return logits

    consensus, weights = _compute_consensus(oof[is_included], is_multiclass)
    logits = compute_logits(oof, lower_bounds, consensus)
    means = (logits * weights).sum(axis=1) / weights.sum(axis=0)
    response = compute_logits(consensus, 0, consensus) + (context.target.y[row_indices] - consensus) / weights
    response -= np.average(response, axis=0, weights=weights)
    target = Target(Task("multiclass", classes=(np.arange(oof.shape[2]),)), response * np.sqrt(weights))

    tests = {index: member.test for index, member in enumerate(members) if member.test is not None}
    test_indices = sample_rows(max(map(len, tests.values()), default=0), sample_size)
    tests = {index: values[test_indices] for index, values in tests.items() if is_included[index]}
    if tests:
        test_consensus, test_weights = _compute_consensus(np.array(list(tests.values()), np.float32), is_multiclass)
        for index, values in tests.items():
            test_logits = compute_logits(values, lower_bounds[index], test_consensus)
            tests[index] = (test_logits - means[index]) * np.sqrt(test_weights)
    weighted_logits = list((logits - means[:, None]) * np.sqrt(weights))
    return compute_moments(weighted_logits, [tests.get(index) for index in range(len(members))], target)


def _compute_consensus(probabilities: FloatArray, is_multiclass: bool) -> tuple[FloatArray, FloatArray]:
    """Return the median over members, and its weights in logistic or softmax regression."""
    median = np.sort(probabilities, axis=0)[len(probabilities) // 2]
    consensus = median.clip(MIN_CONSENSUS_PROBABILITY, 1 - MIN_CONSENSUS_PROBABILITY)
    return consensus, consensus if is_multiclass else consensus * (1 - consensus)
