"""`Workspace.submit`: writing the submission file of a stored member or blend, a file or an array."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.competition.competition import Competition
from blendr.competition.conflicts import get_refresh_advice
from blendr.competition.membership import get_stale_reason
from blendr.errors import InputError, StoreError, format_truncated_list
from blendr.files import lock_directory, write_atomically
from blendr.store import Member, Store
from blendr.store.names import sanitize_name
from blendr.submissions import kaggle
from blendr.submissions.averaging import average_decisions
from blendr.submissions.ledger import Ledger, LedgerEntry, compute_sha256
from blendr.submissions.output_path import back_up_existing_file, validate_output_path
from blendr.submissions.sources import build_csv, convert_to_decisions, read_valid_decisions
from blendr.submissions.table import compress_for_path
from blendr.submissions.validation import validate_submission
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray
from blendr.workspace.decisions import get_test_decisions
from blendr.workspace.findings import print_submission_findings
from blendr.workspace.latest_blend import get_default_submission

if TYPE_CHECKING:
    from blendr.blending import Blend

    SourceLike: TypeAlias = str | Path | Blend | Member | Mapping[str, float] | pd.DataFrame | ArrayLike | None

UNSCORED_FIELDS: dict[str, Any] = {"score": None, "method": None, "weights": {}, "hash": None, "pins": {}}


def submit_source(
    competition: Competition,
    store: Store,
    source: SourceLike,
    out: str | Path | None,
    message: str | None,
    upload: str | None,
    rank: bool = False,
) -> LedgerEntry:
    """Write and optionally upload a submission, and return its ledger entry; see `Workspace.submit`."""
    if rank and not isinstance(source, Mapping):
        raise InputError("rank applies to an average of several sources. Give them with weights, or leave it out.")
    if out is not None:
        validate_output_path(Path(out), competition.root, competition.settings)
    client = None if upload is None else kaggle.create_client()  # fails before anything is written
    content, fields, members = _build_submission(competition, store, source, rank)
    entry = _write_submission(competition, content, fields | {"message": message}, None if out is None else Path(out))
    for member in members:
        print_submission_findings(competition, store, member)
    if client is None or upload is None:
        return entry
    score_suffix = "" if entry["score"] is None else f", CV {entry['score']:.6g}"
    message = message or entry["name"] + score_suffix
    reference = kaggle.upload_submission(client, competition.root / entry["file"], upload, message)
    return Ledger(competition.root).update_entry(entry["number"], uploaded={"competition": upload, "ref": reference})


def check_submission_file(competition: Competition, path: Path) -> list[str]:
    """Return one message per problem of the submission file at `path`."""
    return validate_submission(competition.submission_layout, competition.submission_rows, TableFile(path))


def _build_submission(
    competition: Competition, store: Store, source: SourceLike, rank: bool
) -> tuple[bytes, dict[str, Any], list[Member]]:
    """Return the validated CSV, the fields of its ledger entry that describe `source`, and the members that it uses."""
    if isinstance(source, Mapping):
        return _build_average(competition, store, source, rank)
    if source is None:
        source = get_default_submission(competition, store)
    if isinstance(source, str | Path):
        source = _resolve_source(store, source)
    # Detect a Blend by attribute, because its module is slow to import.
    # Use its `member`, not its name, under which a later blend may have been stored.
    if hasattr(source, "member") and not isinstance(source, pd.DataFrame | pd.Series):
        source = source.member
        if source is None:
            raise InputError(
                "Only a blend that is stored can be submitted. Give a name, or the result of `ws.blend()`."
            )
    if isinstance(source, Member):
        content = build_csv(competition, _load_decisions(competition, source), source.name)
        return content, _describe_member(competition, source), [source]
    if isinstance(source, Path):
        decisions = _load_decisions(competition, source)
        name = sanitize_name(source.name.removesuffix(".gz").rpartition(".")[0] or source.name)
        # A CSV file keeps its bytes, so that `blendr record FILE` finds it.
        content = source.read_bytes() if source.suffix.lower() == ".csv" else build_csv(competition, decisions, name)
        return content, UNSCORED_FIELDS | {"name": name, "kind": "file", "weights": {str(source): 1.0}}, []
    content = build_csv(competition, convert_to_decisions(competition, source), "array")
    return content, UNSCORED_FIELDS | {"name": "array", "kind": "array"}, []


def _build_average(
    competition: Competition, store: Store, weight_by_name: Mapping[str, float], rank: bool
) -> tuple[bytes, dict[str, Any], list[Member]]:
    raw_weights = np.array(list(weight_by_name.values()), dtype=object)
    weights = np.asarray(pd.to_numeric(raw_weights, errors="coerce"), dtype=float)  # NaN for anything but a number
    if not 0 < weights.sum() < np.inf:
        raise InputError(f"The weights must be numbers with a finite sum above 0; got {dict(weight_by_name)}.")
    weights = weights / weights.sum()
    sources = [_resolve_source(store, name) for name in weight_by_name]
    decisions = [_load_decisions(competition, source) for source in sources]
    average = average_decisions(decisions, weights, competition.metric, competition.target.task, rank)
    members = [source for source in sources if isinstance(source, Member)]
    name = "rank_average" if rank else "average"
    fields = {
        "name": name,
        "kind": "average",
        "method": "rank" if rank else "fixed",
        "weights": dict(zip(map(str, weight_by_name), weights.tolist(), strict=True)),
        "pins": {member.name: member.info["hash"] for member in members},
    }
    return build_csv(competition, average, name), UNSCORED_FIELDS | fields, members


def _resolve_source(store: Store, name: str | Path) -> Member | Path:
    """Return the stored member `name`, or else the path of a file."""
    if isinstance(name, str) and (name in store or not _resembles_path(name)):
        return store.load(name)
    return Path(name)


def _resembles_path(name: str) -> bool:
    return Path(name).is_file() or ".csv" in name or "/" in name


def _load_decisions(competition: Competition, source: Member | Path) -> AnyArray:
    """Return what the metric scores on the test rows; raise if `source` does not fit those rows."""
    if isinstance(source, Path):
        return read_valid_decisions(competition, TableFile(source))
    if reason := get_stale_reason(competition, source.info):
        raise StoreError(f"{source.name!r} {reason}. {get_refresh_advice(source.name, source.info)}")
    _ = competition.submission_rows  # raises if the competition has no test rows; that error takes precedence
    if source.test is None:
        names_without_test = source.info.get("lacks_test")
        cause = f", because it uses {format_truncated_list(names_without_test)}" if names_without_test else ""
        raise StoreError(
            f"{source.name!r} has no test predictions{cause}. Add or refresh them, or blend members that have them."
        )
    return get_test_decisions(competition, source)


def _describe_member(competition: Competition, member: Member) -> dict[str, Any]:
    info = member.info
    score = info["score"] if info["metric"] == competition.settings.metric_label else competition.score_oof(member.oof)
    return {
        "name": member.name,
        "kind": info["kind"],
        "score": score if math.isfinite(score) else None,
        "method": info.get("method"),
        "weights": {name: weight for name, weight in info.get("weights", {member.name: 1.0}).items() if weight},
        "hash": info["hash"],
        "pins": info.get("pins", {}),
    }


def _write_submission(
    competition: Competition, content: bytes, fields: dict[str, Any], out: Path | None
) -> LedgerEntry:
    """Write `content` and a ledger entry with `fields`, and return the entry."""
    root, ledger = competition.root, Ledger(competition.root)
    if out is not None:
        content = compress_for_path(content, out)
    with lock_directory(ledger.directory):
        number = ledger.get_next_number()
        path = (out or root / "submissions" / f"{number:03}_{fields['name']}.csv").resolve()
        entry = {
            "number": number,
            "file": (path.relative_to(root) if path.is_relative_to(root) else path).as_posix(),
            "sha256": compute_sha256(content),
            "created": datetime.now(UTC).isoformat(),
            "metric": competition.settings.metric_label,
            "leaderboard": None,
            **fields,
        }
        back_up_existing_file(path, ledger)
        with write_atomically(path) as file:  # the file appears only once the ledger has it
            file.write(content)
            file.flush()
            ledger.add_entry(entry, content)
    return entry
