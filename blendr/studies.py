"""Shared by all Optuna studies: a journal storage that survives a killed process, and logging control."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState


class _RepairingLock:
    """The operating system releases this lock if its holder is killed; the next holder truncates a partial line."""

    def __init__(self, journal_path: Path) -> None:
        self._journal_path = journal_path
        self._lock = FileLock(f"{journal_path}.lock")

    def acquire(self) -> bool:
        self._lock.acquire()
        with self._journal_path.open("rb+") as file:
            file.seek(max(self._journal_path.stat().st_size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True

    def release(self) -> None:
        self._lock.release()


def open_journal(path: Path) -> JournalStorage:
    """Return the Optuna storage in the file at `path`, creating it if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return JournalStorage(JournalFileBackend(str(path), _RepairingLock(path)))  # type: ignore[arg-type]


@contextmanager
def suppress_optuna_logging() -> Iterator[None]:
    """Hide Optuna's log line for each trial, and restore the user's verbosity on exit."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def fail_running_trials(study: optuna.Study) -> None:
    """Mark as failed the trials that a killed process left running."""
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
