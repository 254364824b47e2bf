"""Import of member files from another blendr workspace, which need a new name but no parsing."""

from pathlib import Path

from blendr.competition.competition import Competition
from blendr.competition.membership import create_member, get_stale_reason
from blendr.errors import InputError
from blendr.importing.errors import BlendImportError
from blendr.importing.options import ImportOptions
from blendr.store import Member
from blendr.store.member import MEMBER_SUFFIX, read_member
from blendr.store.names import sanitize_name

_COPIED_METADATA_KEYS = ("split", "source", "params", "seconds", "searched", "level")
# The fingerprint of the folds is kept, so that the audit can compare it with this workspace's.
_DROPPED_FINGERPRINT_KEYS = ("data", "workspace")


def import_member_file(competition: Competition, path: Path, options: ImportOptions) -> Member:
    """Read a member file as an imported member, named `<workspace>_<member>` by default. Does not store it."""
    if options.specifies_scale or options.column or options.id:
        raise InputError(f"{path} is a blendr member, which is imported unchanged. Use no option other than --name.")
    original = read_member(path, path.name.removesuffix(MEMBER_SUFFIX))
    if original.info["kind"] == "blend":
        raise BlendImportError(f"{path} is a blend. Import its members, and blend them with yours.")
    if stale_reason := get_stale_reason(competition, original.info):
        raise InputError(f"{path} {stale_reason}. Both workspaces need the same train and test files.")

    store_directory = path.resolve().parent
    workspace_directory = store_directory.parent if store_directory.name == "oof" else store_directory
    name = sanitize_name(options.name or f"{workspace_directory.name}_{original.name}")
    fingerprint = {
        key: value for key, value in original.info["fingerprint"].items() if key not in _DROPPED_FINGERPRINT_KEYS
    }
    copied_metadata = {key: value for key, value in original.info.items() if key in _COPIED_METADATA_KEYS}
    return create_member(
        competition,
        name,
        "imported",
        dict(original.arrays),
        files=[str(path)],
        notes=[f"the member {original.name!r} of {store_directory}"],
        fingerprint=fingerprint,
        **copied_metadata,
    )
