"""A workspace: a directory with `blendr.toml`, `pipelines/`, `oof/` and `submissions/`."""

from blendr.workspace.create import init
from blendr.workspace.workspace import Workspace, open

__all__ = ["Workspace", "init", "open"]
