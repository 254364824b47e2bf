"""Compare a member's metadata with the current data and members. This module must not import pandas."""

from collections.abc import Mapping

from blendr.competition.provenance import Provenance
from blendr.errors import format_truncated_list
from blendr.store.metadata import MemberMetadata


def find_train_conflict(provenance: Provenance, info: MemberMetadata) -> str | None:
    """Return why the member does not match the train table, as a phrase to follow its name, or None."""
    stored, current = info["fingerprint"], provenance.fingerprint
    if all(stored.get(key) != current[key] for key in ("rows", "rounded_rows")):
        return "was made for other train rows or labels"
    if not info["has_test"]:
        return None
    if "columns" in info:
        return _find_column_conflict(provenance, info, "train", provenance.train_columns)
    # Release 0.1.0 recorded only a digest of the files' bytes.
    if stored.get("workspace") == current["workspace"] and stored["data"] != current["data"]:
        return "was made before the data files changed"
    return None


def find_test_conflict(provenance: Provenance, info: MemberMetadata) -> str | None:
    """Return why the member's test predictions do not match the test table, or None. Its OOF is not affected."""
    if not info["has_test"]:
        return None
    if info["fingerprint"]["test_rows"] != provenance.fingerprint["test_rows"]:
        return "has test predictions for other test rows"
    return _find_column_conflict(provenance, info, "test", provenance.test_columns)


def _find_column_conflict(
    provenance: Provenance, info: MemberMetadata, table: str, current: dict[str, str]
) -> str | None:
    columns = info.get("columns", {})
    if columns.get("workspace") != provenance.fingerprint["workspace"]:
        return None  # a teammate may have preprocessed the same columns differently
    # Adding or dropping a column changes none of the values that were predicted from.
    changed_names = [name for name, digest in columns[table].items() if current.get(name, digest) != digest]
    if changed_names:
        return f"was made before the data files changed ({table} column {format_truncated_list(changed_names)})"
    return None


def get_refresh_advice(name: str, info: MemberMetadata) -> str:
    """Return the sentence that tells the user how to update the stale member `name`."""
    if "searched" in info and info["kind"] == "trained":  # no script trains it
        return "Run `blendr run` if only the test table has changed, and otherwise `blendr grow`."
    return {
        "added": f"Add it again; `ws.add({name!r}, test=...)` replaces only its test predictions.",
        "imported": "Import predictions for the current data with `blendr import --force`.",
    }.get(info["kind"], "Run `blendr run` and `blendr blend` again.")


def find_input_conflict(info: MemberMetadata, infos: Mapping[str, MemberMetadata]) -> str | None:
    """Return how the inputs of the stacked member `info`, or their inputs, have changed in `infos`, or None."""
    if info["kind"] != "trained":
        return None
    pins = info.get("pins", {})
    if removed_names := [name for name in pins if name not in infos]:
        return f"was trained before its input {format_truncated_list(removed_names)} was removed"
    if changed_names := [name for name in pins if infos[name]["hash"] != pins[name]]:
        return f"was trained before its input {format_truncated_list(changed_names)} changed"
    for name in pins:
        if reason := find_input_conflict(infos[name], infos):
            return f"uses {name!r}, which {reason}"
    return None


def find_blend_conflict(
    provenance: Provenance, metric: str, info: MemberMetadata, infos: Mapping[str, MemberMetadata]
) -> str | None:
    """Return how the metric, the folds or the members in `infos` have changed since the blend `info`, or None."""
    if info["metric"] != metric:
        return f"was blended for the metric {info['metric']}"
    if info["fingerprint"]["folds"] != provenance.fingerprint["folds"]:
        return "was blended on other folds"
    return _find_member_conflict(info, infos)


def _find_member_conflict(blend_info: MemberMetadata, infos: Mapping[str, MemberMetadata]) -> str | None:
    pins = blend_info.get("pins", {})
    if removed_names := [name for name in pins if name not in infos]:
        return f"was blended before {format_truncated_list(removed_names)} was removed"
    pool = blend_info.get("pool", {})
    # A blend may include the earlier blend that it replaced.
    names = [name for name in pool if name in infos and name != blend_info["name"]]
    if changed_names := [name for name in names if infos[name]["hash"] != pool[name]]:
        return f"was blended before {format_truncated_list(changed_names)} changed"
    for name in names:
        if name in pins and (reason := find_input_conflict(infos[name], infos)):
            return f"uses {name!r}, which {reason}"
        is_older_blend = infos[name]["kind"] == "blend" and infos[name]["created"] < blend_info["created"]
        if name in pins and is_older_blend and (reason := _find_member_conflict(infos[name], infos)):
            return f"uses {name!r}, which {reason}"
    return None
