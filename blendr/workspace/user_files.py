"""Finding the modules and data files that the user's code needs at prediction time."""

import sys
import types
from collections.abc import Mapping
from pathlib import Path

from blendr.competition.competition import Competition
from blendr.execution.serialization import is_user_module
from blendr.prediction.graph import Chunk, TrainedNode, create_placeholder_predictions
from blendr.prediction.predictor import Predictor
from blendr.prediction.user_files import MODULE_DIRECTORY, UserFiles, record_opened_paths
from blendr.training.config import MemberConfig
from blendr.training.fingerprint import ObjectHasher, find_user_imports

PROBE_ROW_COUNT = 16
IGNORED_DIRECTORY_NAMES = {"__pycache__", "site-packages", "dist-packages", "joblib"}
SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr/share", sys.prefix, sys.base_prefix)


class _CodeInspector(ObjectHasher):
    """Visits the user's functions and classes in a configuration."""

    def __init__(self) -> None:
        super().__init__()
        self.has_user_code = False
        self.references_workspace = False
        self.module_paths: set[Path] = set()

    def compute_digest(self, value: object) -> str:
        if isinstance(value, type | types.FunctionType) and is_user_module(value.__module__):
            self.has_user_code = True
        if isinstance(value, types.CodeType):
            self._add_imports(value)
        if type(value).__module__.startswith("blendr.workspace"):
            self.references_workspace = True
            return ""
        return super().compute_digest(value)

    def _add_imports(self, code: types.CodeType) -> None:
        for path in set(find_user_imports(code)) - self.module_paths:
            self.module_paths.add(path)
            self._add_imports(compile(path.read_bytes(), path, "exec"))


def collect_user_files(
    competition: Competition, predictor: Predictor, configs: Mapping[TrainedNode, MemberConfig]
) -> tuple[UserFiles, list[str]]:
    """Return the files to bundle with `predictor`, and a message for each dependency that cannot be bundled.

    Call it in the workspace directory, against which the code's relative paths are resolved.
    """
    contents: dict[str, bytes] = {}
    obstacles = []
    advice = "Read what it needs outside the function, or by a path relative to the workspace, and train it again."
    for node, config in configs.items():
        inspector = _CodeInspector()
        inspector.compute_digest(config)
        if not inspector.has_user_code:
            continue
        if inspector.references_workspace:
            obstacles.append(f"Cannot export {node.name!r}: its code uses the workspace object. {advice}")
        contents |= {_get_module_entry(path): path.read_bytes() for path in inspector.module_paths}
        with record_opened_paths() as opened_paths:
            node.predict(_create_probe_chunk(competition, predictor))
        for path in sorted(filter(_is_data_file, opened_paths)):
            if path.is_absolute():
                obstacles.append(f"Cannot export {node.name!r}: its code reads {path} when it predicts. {advice}")
            else:
                contents[path.as_posix()] = path.read_bytes()
    return UserFiles(contents), obstacles


def _create_probe_chunk(competition: Competition, predictor: Predictor) -> Chunk:
    """Return a few train rows, with arbitrary valid predictions for the external members."""
    features = competition.features.iloc[:PROBE_ROW_COUNT]
    output_count = competition.target.task.output_count
    return predictor.create_chunk(features, create_placeholder_predictions(predictor.root, len(features), output_count))


def _is_data_file(path: Path) -> bool:
    is_system_file = any(path.is_relative_to(directory) for directory in SYSTEM_DIRECTORIES)
    is_code_or_cache = path.suffix in (".py", ".pyc") or not IGNORED_DIRECTORY_NAMES.isdisjoint(path.parts)
    return path.is_file() and not is_code_or_cache and not is_system_file


def _get_module_entry(path: Path) -> str:
    """Return where the module at `path` belongs in `UserFiles`: its path from the nearest entry of `sys.path`."""
    import_roots = [root for entry in sys.path if path.is_relative_to(root := Path(entry).absolute())]
    nearest_root = max(import_roots, key=lambda root: len(root.parts))
    return f"{MODULE_DIRECTORY}/{path.relative_to(nearest_root).as_posix()}"
