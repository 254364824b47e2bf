"""Compare the search of `grow` with repeating the portfolio under new seeds, at equal time.

python -m benchmarks.search.ablation DIRECTORY [NAME...] [--seconds 60]

Each competition first finishes the portfolio. Both strategies then continue from a copy of it, at the same moment and
with one worker each, so that any other load on the machine slows them equally. DIRECTORY keeps the workspaces, and
those that it already contains are only scored. The Playground competitions, if named, use their original data set.
They have no test labels, so their error is cross-fitted, on the folds that screen no candidate.
"""

import argparse
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import blendr
from benchmarks.common.contests import DATA_DIRECTORY, PLAYGROUND_METRICS, load_contests, print_error_ratios
from benchmarks.search.grow import print_actions
from blendr.search.portfolio import build_portfolio
from blendr.search.runner import choose_screening_folds
from blendr.search.sampler import CandidateSampler
from blendr.training.trainer import Trainer
from blendr.workspace.grow import grow_blend

SUBMISSION_FILE = "grown.csv"
PORTFOLIO_SECONDS = 3600  # more than it needs


class PortfolioSampler(CandidateSampler):
    """Stops after the portfolio."""

    def __init__(self, trainer: Trainer, feature_set_names: list[str], seed: int) -> None:
        super().__init__(trainer, feature_set_names, seed)
        self.action_priors = {}


class ReseededPortfolioSampler(PortfolioSampler):
    """Repeats the portfolio with new seeds."""

    def __init__(self, trainer: Trainer, feature_set_names: list[str], seed: int) -> None:
        super().__init__(trainer, feature_set_names, seed)
        entries = [entry for entry in build_portfolio(trainer.competition, []) if entry.relative_cost]
        self.queued_entries = [
            replace(entry, config=replace(entry.config, seeds=[repeat])) for repeat in range(1, 50) for entry in entries
        ]


STRATEGIES = {"search": CandidateSampler, "reseeded": ReseededPortfolioSampler}


def grow_workspace(directory: Path, seconds: float, sampler_class: type[CandidateSampler]) -> None:
    ws = blendr.open(directory)
    result = grow_blend(ws.trainer, ws.store, [], seconds, 0, time.monotonic(), sampler_class=sampler_class)
    print(f"{directory}: kept {len(result.added)} of {result.tried}, shown {result.score:.6g}", flush=True)
    shutil.copyfile(ws.submit(), directory / SUBMISSION_FILE)


def run_strategies(directory: Path, seconds: float, data_directory: Path, metric: str, **init_options: Any) -> None:
    start_directory = directory / "portfolio"
    if not (start_directory / SUBMISSION_FILE).exists():
        blendr.init(data_directory, metric, root=start_directory, workers=1, **init_options)
        grow_workspace(start_directory, PORTFOLIO_SECONDS, PortfolioSampler)
    names = [name for name in STRATEGIES if not (directory / name).exists()]
    for name in names:
        shutil.copytree(start_directory, directory / name, ignore=shutil.ignore_patterns("models"))
    with ProcessPoolExecutor(len(STRATEGIES), get_context("spawn")) as executor:
        for future in [executor.submit(grow_workspace, directory / name, seconds, STRATEGIES[name]) for name in names]:
            future.result()


def compute_unscreened_error(directory: Path) -> float:
    ws = blendr.open(directory)
    screening_folds = choose_screening_folds([len(indices) for _, indices in ws.folds])
    metric, row_mask = ws.competition.metric, ~np.isin(ws.folds.row_folds, screening_folds)
    return metric.compute_error(ws.competition.target[row_mask], ws.load("blend_auto").oof[row_mask])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_intermixed_args()
    ratios: dict[str, list[float]] = {}
    contests = {contest.name: contest for contest in load_contests()}
    competition_names = options.names or list(contests)
    for competition_name in competition_names:
        directory = options.directory / competition_name
        workspaces = {name: directory / name for name in ("portfolio", *STRATEGIES)}
        if contest := contests.get(competition_name):
            run_strategies(directory, options.seconds, contest.directory, contest.metric, **contest.init_options)
            errors = {name: contest.compute_error(path / SUBMISSION_FILE) for name, path in workspaces.items()}
        else:
            source = DATA_DIRECTORY / "playground" / competition_name
            metric = PLAYGROUND_METRICS[competition_name]
            run_strategies(directory, options.seconds, source, metric, extra=source / "original.parquet")
            errors = {name: compute_unscreened_error(path) for name, path in workspaces.items()}
        print(f"{competition_name:20}", *(f"{name} {error:<10.6g}" for name, error in errors.items()), flush=True)
        for name in errors.keys() - {"search"}:
            ratios.setdefault(name, []).append(errors["search"] / errors[name])
    print_error_ratios(ratios)
    print_actions([options.directory / name / "search" for name in competition_names])
