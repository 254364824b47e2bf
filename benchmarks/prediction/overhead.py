"""What blendr adds to the libraries' own `predict` calls on many rows.

python -m benchmarks.prediction.overhead [COMPETITION] [--rows 1000000] [--members NAME...] [--directory KEEP]

Times are CPU seconds on one thread. The libraries' time is that spent inside their `predict` methods, on matrices
that blendr has already prepared, so it includes no encoding or scaling.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import lightgbm
import pandas as pd
import psutil
import xgboost
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_limits

import blendr
from benchmarks.common.contests import Contest, load_contests
from blendr.features import Counts, TargetEncoding
from blendr.models import LightGBM, Linear, XGBoost
from blendr.models.threads import limit_prediction_threads
from blendr.prediction.predictor import Predictor
from blendr.workspace import Workspace

FOLD_COUNT = 2  # both times grow with it
MEMBERS = {  # as in the default pipelines
    "lgbm": (LightGBM(), None),
    "xgb": (XGBoost(), None),
    "lgbm_encoded": (LightGBM(num_leaves=15, feature_fraction=0.4), [Counts(), TargetEncoding(pairs=True)]),
    "linear": (Linear(), None),
}
LIBRARY_METHODS = (
    (lightgbm.Booster, "predict"),
    (xgboost.Booster, "inplace_predict"),
    (LogisticRegression, "predict_proba"),
    (Ridge, "predict"),
)


@dataclass
class LibraryUsage:
    """The CPU seconds inside the libraries, and the largest resident memory at the end of a call."""

    seconds: float = 0
    peak_bytes: int = 0


@contextmanager
def record_library_usage() -> Iterator[LibraryUsage]:
    """Yield the usage of the calls of `LIBRARY_METHODS` in the block."""
    usage, process = LibraryUsage(), psutil.Process()

    def wrap_method(method: Callable[..., object]) -> Callable[..., object]:
        def call_method(*arguments: object, **options: object) -> object:
            start_time = time.process_time()
            result = method(*arguments, **options)
            usage.seconds += time.process_time() - start_time
            usage.peak_bytes = max(usage.peak_bytes, process.memory_info().rss)
            return result

        return call_method

    with ExitStack() as stack:
        for owner, name in LIBRARY_METHODS:
            stack.enter_context(patch.object(owner, name, wrap_method(getattr(owner, name))))
        yield usage


def train_members(contest: Contest, directory: Path) -> Workspace:
    """Train `MEMBERS`, and store their mean as "blend"."""
    is_new = not (directory / "blendr.toml").exists()
    directory.mkdir(parents=True, exist_ok=True)
    if is_new:
        blendr.init(contest.directory, contest.metric, root=directory, folds=FOLD_COUNT, **contest.init_options)
    workspace = blendr.open(directory)
    for name, (model, features) in MEMBERS.items():
        workspace.train(name, model, features=features)
    workspace.blend(*MEMBERS, method="mean", name="blend")
    return workspace


def print_overhead(predictor: Predictor, rows: pd.DataFrame) -> None:
    """Print one table row."""
    with threadpool_limits(1), limit_prediction_threads(1):
        predictor.predict(rows.iloc[:100])  # compiles the kernels
        start_bytes, start_time = psutil.Process().memory_info().rss, time.process_time()
        with record_library_usage() as usage:
            predictor.predict(rows)
        seconds = time.process_time() - start_time
    cells = [predictor.root.name, f"{seconds:.2f}", f"{usage.seconds:.2f}", f"{seconds / usage.seconds:.2f}"]
    print(f"| {' | '.join(cells)} | {(usage.peak_bytes - start_bytes) / 1e6:.0f} |", flush=True)


def main() -> None:
    """Print the overhead of the blend, or of single members."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("competition", nargs="?", default="online_shoppers")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--members", nargs="+", choices=["blend", *MEMBERS], default=["blend"])
    parser.add_argument("--directory", type=Path, help="keep the workspace here, and reuse one that is already there")
    options = parser.parse_args()
    (contest,) = load_contests([options.competition])
    rows = pd.read_csv(contest.directory / "test.csv").sample(options.rows, replace=True, random_state=0)
    with tempfile.TemporaryDirectory() as temporary:
        workspace = train_members(contest, options.directory or Path(temporary))
        print(f"{len(rows):,} rows, {rows.memory_usage(deep=True).sum() / 1e6:.0f} MB")
        print("| predictor | blendr, s | libraries, s | ratio | added memory, MB |\n" + "| --- " * 5 + "|")
        for name in options.members:
            print_overhead(workspace.get_predictor(name), rows)


if __name__ == "__main__":
    main()
