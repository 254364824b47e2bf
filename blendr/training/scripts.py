"""Running pipeline scripts, all in this process, so that they share the datasets and the workers."""

import runpy
import sys
import traceback
from collections.abc import Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from blendr.errors import BlendrError, InputError, format_suggestion
from blendr.execution.serialization import prepend_import_path
from blendr.training.active_runs import ACTIVE_SESSIONS
from blendr.training.progress import print_status
from blendr.training.session import TrainingSession


class MemberOutcome(TypedDict):
    """What a run did for one member. `status` is "trained", "refreshed", "up to date" or "failed"."""

    name: str
    script: str | None
    status: str
    score: float | None


@dataclass
class RunResult:
    """The outcome of running pipeline scripts.

    Attributes
    ----------
    members : list of dict
        The name, script, status and score of each member.
    failed : dict of str to str
        The first error message of each script that failed.
    """

    members: list[MemberOutcome]
    failed: dict[str, str]


def run_pipelines(session: TrainingSession, scripts: Sequence[str | Path]) -> RunResult:
    """Run `scripts`, or if it is empty those in `pipelines/`. A failure in one script does not stop the others."""
    competition = session.trainer.competition
    if competition.root in ACTIVE_SESSIONS:
        raise InputError("A pipeline script cannot start another run. Remove `ws.run` from it.")
    paths = find_scripts(competition.root, scripts)
    competition.fingerprint  # noqa: B018 (invalid data then raises once, and not in every script)
    session.states.clear()
    ACTIVE_SESSIONS[competition.root] = session
    try:
        script_errors = _run_scripts(session, paths, refreshes_others=not scripts)
    except BaseException:
        session.abort()
        raise
    finally:
        del ACTIVE_SESSIONS[competition.root]
        session.script = None
    states = session.states.values()
    members = [
        MemberOutcome(name=state.name, script=state.script, status=state.status, score=state.score) for state in states
    ]
    fit_errors = {str(state.script): str(state.error) for state in reversed(states) if state.error}
    return RunResult(members, fit_errors | script_errors)


def find_scripts(root: Path, names: Sequence[str | Path]) -> list[Path]:
    """Return the path of each of `names`, or if it is empty the scripts in the workspace's `pipelines/`."""
    directory = root / "pipelines"
    default_paths = sorted(directory.glob("[!_.]*.py"))
    if not names and not default_paths:
        raise InputError(f"There are no scripts in {directory}. Add one, or name the scripts to run.")
    paths = []
    for name in names:
        matches = [path for path in (Path(name), directory / name, directory / f"{name}.py") if path.is_file()]
        if not matches:
            suggestion = format_suggestion(Path(name).name, [path.name for path in default_paths])
            raise InputError(f"There is no script {name}. {suggestion}")
        paths.append(matches[0].resolve())
    return paths or default_paths


def _run_scripts(session: TrainingSession, paths: list[Path], refreshes_others: bool) -> dict[str, str]:
    """Return the error message of each script that raised one. `refreshes_others` includes unscripted members."""
    root = session.trainer.competition.root
    errors = {}
    # Scripts in subdirectories may import the modules in `pipelines/`.
    with chdir(root), redirect_stdout(sys.stderr), prepend_import_path(root / "pipelines"):
        for path in paths:
            session.script = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
            if message := _run_script(path, session.script):
                errors[session.script] = message
        if refreshes_others:
            session.script = "oof/"
            session.refresh_unscripted_members()
    session.wait()
    return errors


def execute_script(path: Path) -> None:
    """Run the script at `path` as `__main__`, with its directory on the import path."""
    initial_arguments, sys.argv = sys.argv, [str(path)]
    try:
        with chdir(Path.cwd()), prepend_import_path(path.parent):  # undoes a change of directory by the script
            runpy.run_path(str(path), run_name="__main__")
    finally:
        sys.argv = initial_arguments


def _run_script(path: Path, label: str) -> str | None:
    """Return the script's error message, or None if it succeeds."""
    try:
        execute_script(path)
    except (Exception, SystemExit) as error:
        is_successful_exit = isinstance(error, SystemExit) and not error.code
        return None if is_successful_exit else _report_script_error(error, path, label)
    return None


def _report_script_error(error: BaseException, path: Path, label: str) -> str:
    """Print `error` with its location in the script at `path`, and return its message."""
    script_frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    location = f"{label}, line {script_frames[-1].lineno}" if script_frames else label
    message = str(error) if isinstance(error, BlendrError) else f"{type(error).__name__}: {error}"
    print_status(f"Error in {location}: {message}", "red")
    if not isinstance(error, BlendrError | SystemExit):
        script_traceback = error.__traceback__
        while script_traceback and script_traceback.tb_frame.f_code.co_filename != str(path):
            script_traceback = script_traceback.tb_next
        print_status("".join(traceback.format_exception(type(error), error, script_traceback)).rstrip())
    return message
