"""Screening the members of a blend that is made from arrays, or that is given new test predictions."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from blendr.arrays.prediction_view import PredictionView
from blendr.audit.finding import Finding, get_error_messages
from blendr.audit.samples import MemberPredictions
from blendr.audit.screening import screen_members
from blendr.errors import InputError, format_truncated_list
from blendr.pool.inputs import MemberLoader, PredictionsLike, load_members
from blendr.pool.pool import Pool
from blendr.pool.validation import InputSchema
from blendr.typing import FloatArray


class AuditWarning(UserWarning):
    """An audit error in a member of a blend that is made from arrays."""


@dataclass(frozen=True, eq=False)
class PoolScreen:
    """Decides which members of `pool` a blend may use.

    Attributes
    ----------
    kept_names : collection of str
        Members that stay despite an error.
    verified_names : collection of str
        Members that are not tested for leaks.
    """

    schema: InputSchema
    pool: Pool
    kept_names: Collection[str] = ()
    verified_names: Collection[str] = ()

    def name_members(self, test: PredictionsLike) -> MemberLoader:
        """Return the members of `test` under the pool's names, also if either side has only positions."""
        members, names = MemberLoader.from_input(test), self.pool.names
        if members.has_names and self.schema.has_names:
            return members
        members = members.reorder_members(names, self.schema.has_names, np.ones(len(names), dtype=bool))
        keys = dict(zip(names, members.names, strict=True))
        return MemberLoader(names, lambda name: members.load_member(keys[name]))

    def load_test(self, test: PredictionsLike, names: Collection[str]) -> dict[str, FloatArray]:
        """Return the predictions in `test` of those `names` that it has, each of shape (row_count, output_count)."""
        members = self.name_members(test)
        present_names = [name for name in self.pool.names if name in names and name in members.names]
        if not present_names:
            expected, actual = format_truncated_list(self.pool.names), format_truncated_list(members.names)
            raise InputError(f"test must hold predictions of {expected}; got {actual}.")
        members = MemberLoader(present_names, members.load_member)
        values = load_members(members, self.schema.task, self.schema.metric, len(members.first_member), None).values
        return {name: member_values.T for name, member_values in zip(present_names, values, strict=True)}

    def collect_findings(self, test: dict[str, FloatArray] | None = None) -> list[Finding]:
        """Screen the members that are in `test`; without it, all members by their OOF alone."""
        pool = self.pool
        members = [
            MemberPredictions(name, values.T, None if test is None else test[name], name in self.verified_names)
            for name, values in zip(pool.names, pool.raw_view.values, strict=True)
            if test is None or name in test
        ]
        return screen_members(members, pool.full_target, pool.metric, pool.layout.folds)

    def get_left_out(self, findings: Iterable[Finding]) -> dict[str, str]:
        """Return the reason for each member to leave out. If every member has an error, all stay."""
        messages = get_error_messages(findings)
        left_out = {name: message for name, message in messages.items() if name not in self.kept_names}
        return left_out if len(left_out) < len(self.pool.names) else {}

    def select_members(self, names: Collection[str]) -> tuple[InputSchema, Pool]:
        """Return the schema and the pool of the named members alone."""
        pool = self.pool
        indices = np.flatnonzero([name in names for name in pool.names])
        if len(indices) == len(pool.names):
            return self.schema, pool
        selected_names = [pool.names[index] for index in indices]
        view = replace(
            PredictionView.from_array(pool.raw_view.values[indices], pool.raw_view.features),
            row_ranges=pool.raw_view.row_ranges,
        )
        selected_pool = replace(pool, names=selected_names, raw_view=view, cache={}, fold_test=None)
        return replace(self.schema, names=selected_names, has_names=True), selected_pool


def warn_about_errors(findings: Iterable[Finding], left_out: Collection[str], advice: str = "") -> None:
    """Emit an `AuditWarning` for each member with an error. `advice` is appended for those in `left_out`."""
    for name, message in get_error_messages(findings).items():
        warnings.warn(f"Left out: {message}{advice}" if name in left_out else message, AuditWarning, stacklevel=3)
