"""Operations on past submissions."""

import math
from pathlib import Path

from blendr.competition.settings import Settings
from blendr.errors import InputError
from blendr.files import lock_directory, write_atomically
from blendr.submissions.ledger import Ledger, LedgerEntry
from blendr.submissions.output_path import back_up_existing_file, validate_output_path


def rebuild_submission(root: Path, settings: Settings, submission: int | str, out: str | Path | None) -> Path:
    """Write the ledger's copy of `submission` to `out` (by default, in `submissions/`), and return the path."""
    ledger = Ledger(root)
    entry = ledger.find_entry(submission)
    suffix = ".csv.gz" if entry["file"].lower().endswith(".gz") else ".csv"
    path = Path(out or root / "submissions" / f"{entry['number']:03}_{entry['name']}{suffix}")
    validate_output_path(path, root, settings)
    if not path.name.lower().endswith(suffix):
        raise InputError(f"Submission {entry['number']} was a {suffix} file, so out must end in {suffix}; got {path}.")
    content = ledger.read_content(entry)
    with lock_directory(ledger.directory):
        back_up_existing_file(path, ledger)
        with write_atomically(path) as file:
            file.write(content)
    return path.resolve()


def record_leaderboard_score(root: Path, submission: int | str | Path | None, score: float | str) -> LedgerEntry:
    """Set `leaderboard` in the ledger entry of `submission`, and return the entry."""
    try:
        value = float(score)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"The leaderboard score {score!r} is not a number. Write it as 0.8123.")
    ledger = Ledger(root)
    return ledger.update_entry(ledger.find_entry(submission)["number"], leaderboard=value)
