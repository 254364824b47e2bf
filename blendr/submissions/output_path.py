"""Validate a submission's output path, and back up the file that it replaces."""

from pathlib import Path

from blendr.competition.provenance import FOLDS_FILE
from blendr.competition.settings import Settings
from blendr.errors import InputError
from blendr.files import write_atomically
from blendr.submissions.ledger import Ledger, compute_sha256

SUBMISSION_SUFFIXES = (".csv", ".csv.gz")


def validate_output_path(path: Path, root: Path, settings: Settings) -> None:
    """Raise `InputError` unless `path` names a CSV file outside the data, the store and the ledger."""
    if not path.name.lower().endswith(SUBMISSION_SUFFIXES) or path.is_dir():
        suffixes = " or ".join(SUBMISSION_SUFFIXES)
        raise InputError(f"Cannot write a submission to {path}. Name a file that ends in {suffixes}.")
    data_paths = [root / name for name in (*settings.train, settings.test, settings.sample, FOLDS_FILE) if name]
    is_data_file = path.exists() and any(data_path.exists() and path.samefile(data_path) for data_path in data_paths)
    reserved_directories = (root / "oof", Ledger(root).directory)
    if is_data_file or any(path.resolve().is_relative_to(directory.resolve()) for directory in reserved_directories):
        raise InputError(f"{path} belongs to the competition's data or to the store. Choose another file.")


def back_up_existing_file(path: Path, ledger: Ledger) -> None:
    """Copy a file that is about to be replaced, unless the ledger has its bytes already."""
    content = path.read_bytes() if path.is_file() else b""
    if content and not ledger.contains_content(content):
        backup_path = ledger.directory.parent / "replaced" / f"{compute_sha256(content)[:8]}_{path.name}"
        with write_atomically(backup_path) as file:
            file.write(content)
