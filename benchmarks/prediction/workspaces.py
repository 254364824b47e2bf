"""Copies of the workspaces that `benchmarks.training.competitions --directory` has trained."""

import shutil
from pathlib import Path

import blendr
from blendr.competition.settings import Settings
from blendr.training.model_cache import CACHE_DIRECTORY, ModelCache
from blendr.workspace import Workspace


def copy_workspace(source: Path, destination: Path) -> Workspace:
    """Copy a workspace with its fitted models, which a plain copy would have to fit again."""
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns(CACHE_DIRECTORY))
    source_cache, destination_cache = (ModelCache(root, Settings.read(root)) for root in (source, destination))
    for path in source_cache.directory.glob("[!.]*"):
        if (content := source_cache.read(path.name)) is not None:
            destination_cache.write(path.name, content)
    return blendr.open(destination)
