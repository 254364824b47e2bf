"""The workspaces whose pipeline scripts are running. Every read of a store checks this, so its import is cheap."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from blendr.training.session import TrainingSession

# By workspace root. Each script opens its own `Workspace`, and all of them train in this one session.
ACTIVE_SESSIONS: dict[Path, "TrainingSession"] = {}


def wait_for_run(root: Path) -> None:
    """Wait for the members that the running scripts of the workspace at `root` have queued, if any."""
    if root in ACTIVE_SESSIONS:
        ACTIVE_SESSIONS[root].wait()
