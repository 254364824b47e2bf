"""Adding, importing and auditing the members of a workspace."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from blendr.audit import Finding, audit, audit_store
from blendr.competition.alignment import align_predictions
from blendr.competition.competition import Competition
from blendr.competition.membership import create_member, get_stale_reason, replace_test_predictions
from blendr.competition.per_fold import split_per_fold
from blendr.errors import InputError
from blendr.importing import ImportOptions, ImportOutcome, import_files, raise_for_failures
from blendr.store import Member, Store
from blendr.store.fold_test import average_predictions, sample_fold_test
from blendr.typing import FloatArray
from blendr.workspace.findings import print_findings, print_import_findings


def add_member(
    competition: Competition,
    store: Store,
    name: str,
    oof: pd.DataFrame | ArrayLike | None,
    test: pd.DataFrame | ArrayLike | None,
    params: dict[str, Any] | None,
    force: bool,
) -> Member:
    """Align, store and audit a member's predictions; see `Workspace.add`."""
    if oof is None and test is None:
        raise InputError(f"ws.add needs `oof`, `test` or both for {name!r}; got neither.")
    arrays: dict[str, FloatArray | None] = {}
    if oof is not None:
        arrays["oof"] = align_predictions(competition, oof, False, f"The OOF of {name!r}")
    if test is not None:
        description = f"The test predictions of {name!r}"
        fold_tests = [
            align_predictions(competition, part, True, description) for part in split_per_fold(competition, test)
        ]
        arrays["test"] = average_predictions(fold_tests, competition.metric)
        arrays["fold_test"] = sample_fold_test(fold_tests)
    if oof is None:
        stored_member = store.load(name)
        member = replace_test_predictions(competition, stored_member, arrays)
        if params:
            member.info["params"] = params
        force = force or stored_member.test is None or get_stale_reason(competition, stored_member.info) is not None
    else:
        member = create_member(competition, name, "added", arrays, params=params or {})
    store.save(member, force)
    print_findings(audit(competition, store, [name]))
    return member


def import_members(
    competition: Competition, store: Store, paths: Iterable[str | Path | Sequence[str | Path]], options: ImportOptions
) -> list[ImportOutcome]:
    """Import and audit the members in `paths`; see `Workspace.import_`."""
    flat_paths: list[str | Path] = []
    for item in paths:
        flat_paths += [item] if isinstance(item, str | Path) else item
    outcomes = list(import_files(competition, store, flat_paths, options))
    print_import_findings(competition, store, outcomes)
    raise_for_failures(outcomes)
    return outcomes


def audit_members(competition: Competition, store: Store, patterns: Iterable[str]) -> list[Finding]:
    """Audit the members that match `patterns`, or all members if it is empty."""
    return audit_store(competition, store, store.select_names(patterns) or None)
