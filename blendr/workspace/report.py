"""`Workspace.report`: collecting the data that the report shows."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from blendr.audit import Finding, audit, audit_store
from blendr.audit.drift import find_feature_drift
from blendr.audit.screening import sort_findings
from blendr.competition.competition import Competition
from blendr.competition.membership import get_stale_reason
from blendr.errors import InputError
from blendr.evaluation.histograms import bin_target_by_prediction, compute_histograms
from blendr.files import write_atomically
from blendr.report.page import METHOD_COLUMNS, ReportData, render_report
from blendr.store import MemberMetadata, Store
from blendr.submissions.ledger import Ledger
from blendr.workspace.advice import Advice, advise_submissions
from blendr.workspace.analysis import load_stored_blend
from blendr.workspace.blend_diversity import load_diversity_tables
from blendr.workspace.selection import load_pool_metadata


def write_report(
    competition: Competition,
    store: Store,
    name: str | None,
    path: Path,
    compares_methods: bool,
    progress: Callable[[str], None],
) -> None:
    """Write the report about the blend `name` to `path`; see `Workspace.report`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so its file name must end in .html; got {path}.")
    leaderboard = _build_leaderboard_table(competition)
    if name is None and not any(info["kind"] == "blend" for info in store.read_all_metadata()[0].values()):
        from blendr.workspace.blend import blend_stored_members  # the blenders import scikit-learn

        blend_stored_members(competition, store, progress=progress)
    member = load_stored_blend(competition, store, name)
    pool_infos = load_pool_metadata(store, member.info)
    methods = _list_stored_blends(store.read_all_metadata()[0], member.info)
    if compares_methods:
        from blendr.workspace.report_methods import compare_other_methods

        other_methods = compare_other_methods(competition, store, pool_infos, set(methods["method"]), progress)
        methods = pd.concat([methods, other_methods[METHOD_COLUMNS]])
    progress("measuring diversity")
    scored_mask = competition.get_scored_mask(member.oof)
    oof = member.oof[scored_mask]
    is_multiclass = competition.target.task.kind == "multiclass"
    advice = advise_submissions(competition, store) if len(leaderboard) else Advice()
    report_data = ReportData(
        blend={**member.info, "name": member.name},
        targets=competition.settings.targets,
        task=competition.target.task,
        metric=competition.metric,
        diversity=load_diversity_tables(competition, store, member.info),
        scores=_get_member_scores(competition, store, pool_infos),
        methods=methods.sort_values("score", ascending=not competition.metric.greater_is_better, kind="stable"),
        compares_methods=compares_methods,
        findings=_collect_findings(competition, store, member.info),
        binned=bin_target_by_prediction(competition.target[scored_mask], oof),
        distributions=None if member.test is None else compute_histograms(oof, member.test, is_multiclass),
        leaderboard=leaderboard.assign(advised=leaderboard["number"].isin(advice.pair)),
        advice=advice.summary,
    )
    page = render_report(report_data)
    with write_atomically(path) as file:
        file.write(page.encode())


def _build_leaderboard_table(competition: Competition) -> pd.DataFrame:
    """Return the submissions with a leaderboard score. A CV score under another metric counts as missing."""
    entries = [
        entry if entry.get("metric") == competition.settings.metric_label else entry | {"score": None}
        for entry in Ledger(competition.root).read_entries()
        if entry["leaderboard"] is not None
    ]
    return pd.DataFrame(entries, columns=["number", "name", "score", "leaderboard"]).astype({"score": float})


def _collect_findings(competition: Competition, store: Store, blend_info: MemberMetadata) -> list[Finding]:
    """Audit the store. If the blend's candidates are exactly its members, their recorded findings are reused."""
    infos, read_errors = store.read_all_metadata()
    hashes = {name: info["hash"] for name, info in infos.items() if info["kind"] != "blend"}
    is_any_stale = any(get_stale_reason(competition, info) for info in infos.values())
    if read_errors or is_any_stale or hashes != blend_info["pool"] or "findings" not in blend_info:
        return audit_store(competition, store)
    recorded_findings = [Finding(**fields) for fields in blend_info["findings"]]
    blend_findings = audit(competition, store, infos.keys() - hashes.keys())
    return sort_findings(recorded_findings + blend_findings) + find_feature_drift(competition)


def _get_member_scores(competition: Competition, store: Store, infos: dict[str, MemberMetadata]) -> pd.Series:
    """Return the OOF score of each member in `infos`, under the current metric."""
    scores = {}
    for name, info in infos.items():
        if info["metric"] == competition.settings.metric_label:
            scores[name] = info["score"]
        else:
            scores[name] = competition.score_oof(store.load(name, ["oof"], info["hash"]).oof)
    return pd.Series(scores)


def _list_stored_blends(infos: dict[str, MemberMetadata], blend_info: MemberMetadata) -> pd.DataFrame:
    """Return a row, with its name as `method`, for each blend in `infos` with the pool and metric of `blend_info`."""
    rows = [
        {**info, "method": name}
        for name, info in infos.items()
        if info.get("pool") == blend_info["pool"] and info["metric"] == blend_info["metric"]
    ]
    return pd.DataFrame(rows)[METHOD_COLUMNS]
