"""Create a member with the provenance of its competition, and detect when it is stale."""

import sys
from datetime import UTC, datetime
from importlib.metadata import version
from typing import cast

import numpy as np

from blendr.competition.competition import Competition
from blendr.competition.conflicts import find_test_conflict, find_train_conflict
from blendr.competition.digests import compute_digest
from blendr.errors import StoreError
from blendr.store.member import Member
from blendr.store.metadata import MemberMetadata
from blendr.typing import AnyArray

LIBRARIES = ("numpy", "pandas", "sklearn", "lightgbm", "xgboost", "catboost", "torch")


def create_member(
    competition: Competition, name: str, kind: str, arrays: dict[str, AnyArray | None], **details: object
) -> Member:
    """Create a member from aligned predictions.

    Parameters
    ----------
    competition : Competition
    name : str
    kind : {"trained", "added", "imported", "blend"}
    arrays : dict of str to ndarray or None
        `oof`, of shape (row_count, output_count), and any other array that docs/store.md lists.
    **details
        More entries of the member's metadata. Without `score`, the scores are computed from `oof`.

    Returns
    -------
    Member
    """
    stored_arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items() if array is not None}
    task, metric = competition.target.task, competition.metric
    if kind != "imported":
        settings = competition.settings
        details["split"] = {"group": settings.group, "time": settings.time, "gap": competition.folds.gap}
    if "score" not in details:
        details["score"] = competition.score_oof(stored_arrays["oof"])
        details["fold_scores"] = competition.compute_fold_scores(stored_arrays["oof"])
    library_versions = {library: sys.modules[library].__version__ for library in LIBRARIES if library in sys.modules}
    info = {
        "kind": kind,
        "hash": _hash_arrays(stored_arrays),
        "created": datetime.now(UTC).isoformat(),
        "metric": competition.settings.metric_label,
        "greater_is_better": metric.greater_is_better,
        "targets": competition.settings.targets,
        "classes": [[str(label) for label in labels] for labels in task.classes],
        "has_test": "test" in stored_arrays,
        **describe_provenance(competition, kind),
        "versions": {"blendr": version("blendr"), **library_versions},
    }
    return Member(name, stored_arrays, cast(MemberMetadata, info | details))


def _hash_arrays(arrays: dict[str, AnyArray]) -> str:
    # `fold_test` is not hashed: equal predictions are the same member with or without it.
    return compute_digest(*(arrays[key] for key in sorted(arrays) if key != "fold_test"))


def describe_provenance(competition: Competition, kind: str) -> MemberMetadata:
    """Return the `fingerprint` and `columns` entries of the info of a member created from the current data."""
    provenance = competition.provenance
    fingerprint, train_columns = provenance.fingerprint, provenance.train_columns
    if kind == "imported":  # created elsewhere, from other train features and folds
        fingerprint, train_columns = {key: fingerprint[key] for key in ("rows", "rounded_rows", "test_rows")}, {}
    columns = {"workspace": competition.settings.workspace, "train": train_columns, "test": provenance.test_columns}
    return {"fingerprint": fingerprint, "columns": columns}


def replace_test_predictions(
    competition: Competition, member: Member, test_arrays: dict[str, AnyArray | None]
) -> Member:
    """Return an added or imported `member` with its OOF, and `test` and `fold_test` from `test_arrays`."""
    kind = member.info["kind"]
    if kind not in ("added", "imported"):
        command = "blend" if kind == "blend" else "run"
        raise StoreError(f"{member.name!r} gets its test predictions from blendr. Run `blendr {command}`.")
    if reason := find_train_conflict(competition.provenance, member.info | {"has_test": False}):
        raise StoreError(f"{member.name!r} {reason}. Pass `oof` as well.")
    arrays = {key: array for key, array in member.arrays.items() if key != "fold_test"}
    arrays |= {key: np.ascontiguousarray(array) for key, array in test_arrays.items() if array is not None}
    current = describe_provenance(competition, kind)
    if "folds" in member.info["fingerprint"]:  # the OOF keeps the folds that it was created on
        current["fingerprint"] = current["fingerprint"] | {"folds": member.info["fingerprint"]["folds"]}
    return Member(member.name, arrays, member.info | current | {"hash": _hash_arrays(arrays), "has_test": True})


def get_stale_reason(competition: Competition, info: MemberMetadata) -> str | None:
    """Return why a member's OOF or test predictions no longer match the competition, or None."""
    provenance = competition.provenance
    return find_train_conflict(provenance, info) or find_test_conflict(provenance, info)
