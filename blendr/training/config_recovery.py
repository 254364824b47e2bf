"""Finding the configuration of a stored member, in order to refit it or to restore its label-free steps."""

import re
from collections.abc import Iterator, Mapping
from contextlib import chdir, redirect_stdout, suppress
from dataclasses import replace
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from blendr.errors import BlendrError
from blendr.execution.serialization import prepend_import_path
from blendr.store import Member, MemberMetadata
from blendr.training.active_runs import ACTIVE_SESSIONS
from blendr.training.config import MemberConfig, format_tuned_names
from blendr.training.inputs import MemberInputs
from blendr.training.recipe_parser import parse_recipe
from blendr.training.scripts import execute_script
from blendr.training.session import TrainingSession
from blendr.training.task import TrainingTask, format_config_entry

if TYPE_CHECKING:
    from blendr.training.tuning import SearchSpace

TRAINING_CALL_PATTERN = re.compile(rb"\.(train|sweep|tune)\(")


class _TaskFound(BaseException):
    """Stops a script at the call that trains the member, so that the rest of the script has no effect."""


def iterate_candidate_tasks(session: TrainingSession, name: str, info: MemberMetadata) -> Iterator[TrainingTask]:
    """Yield tasks that may have trained the member `name`, from the most reliable and cheapest source to the least.

    The sources are the model cache, this process, the member's `recipe`, and the workspace's own scripts.
    """
    trainer = session.trainer
    cached_config = trainer.model_cache.load(format_config_entry(str(info.get("key"))))
    for config in (cached_config, session.get_config(name), parse_recipe(info.get("recipe"))):
        task = None
        with suppress(BlendrError):
            task = config and trainer.create_task(_pin_inputs(config, info))
        if task:
            yield task
    for path in _list_training_scripts(trainer.competition.root, name):
        if task := _ScriptReader(session, name, info).find_task(path):
            yield task


def _pin_inputs(config: MemberConfig, info: MemberMetadata) -> MemberConfig:
    """Return `config` with the inputs that the member `info` was trained on, whatever its globs match now."""
    if "pins" not in info:
        return replace(config, inputs=None)
    return replace(config, inputs=MemberInputs(info["pins"]), folds=info.get("fold_count"))


def _list_training_scripts(root: Path, name: str) -> list[Path]:
    """Return the training scripts that contain the longest prefix of `name`; a sweep has only a prefix."""
    if root in ACTIVE_SESSIONS:  # the caller is one of these scripts
        return []
    sources = {path: path.read_bytes() for path in sorted((root / "pipelines").rglob("[!_.]*.py"))}
    sources = {path: source for path, source in sources.items() if TRAINING_CALL_PATTERN.search(source)}
    for length in range(len(name), 0, -1):
        if paths := [path for path, source in sources.items() if name[:length].encode() in source]:
            return paths
    return list(sources)


class _ScriptReader(TrainingSession):
    """A session that trains nothing. It runs a script up to the call that would train the member `name`."""

    def __init__(self, session: TrainingSession, name: str, info: MemberMetadata) -> None:
        super().__init__(session.trainer.competition)
        self.trainer = session.trainer
        self._name = name
        self._info = info
        self._task: TrainingTask | None = None
        self._configs: dict[str, MemberConfig] = {}

    def find_task(self, path: Path) -> TrainingTask | None:
        root = self.trainer.competition.root
        ACTIVE_SESSIONS[root] = self
        try:
            with chdir(root), redirect_stdout(StringIO()), prepend_import_path(root / "pipelines"):
                execute_script(path)
        except (_TaskFound, Exception, SystemExit):
            pass  # the caller reports a member that no script trains
        finally:
            del ACTIVE_SESSIONS[root]
        return self._task

    def get_config(self, name: str) -> MemberConfig | None:
        return self._configs.get(name)

    def train(self, configs: Mapping[str, MemberConfig]) -> list[Member]:
        if self._name in configs:
            self._stop_script(configs[self._name])
        self._configs |= configs
        return [self._load_member(name) for name in configs]

    def tune(
        self, name: str, config: MemberConfig, space: "SearchSpace | None", trial_count: int, keep_count: int
    ) -> list[Member]:
        names = format_tuned_names(name, keep_count)
        if self._name in names:
            # Values that JSON cannot hold are stored as text, and are taken from the script.
            stored_params = {key: value for key, value in self._info["params"].items() if key != "model"}
            script_params = config.model.params
            changes = {
                key: value
                for key, value in stored_params.items()
                if key not in script_params or value != str(script_params[key])
            }
            self._stop_script(replace(config, model=config.model.with_params(**changes)))
        return [self._load_member(ranked_name) for ranked_name in names]

    def _stop_script(self, config: MemberConfig) -> None:
        self._task = self.trainer.create_task(_pin_inputs(config, self._info))
        raise _TaskFound

    def _load_member(self, name: str) -> Member:
        """Return the stored member, or a stub with only its name if it was never trained."""
        return self.store.load(name) if name in self.store else cast(Member, SimpleNamespace(name=name))
