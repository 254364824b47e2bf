"""`blendr grow` on each competition, scored on its solution, beside other tools' submissions.

python -m benchmarks.search.grow DIRECTORY [NAME...] [--seconds 120] [--peers DIRECTORY...]
python -m benchmarks.search.grow DIRECTORY s6e10 s4e10 s4e4 --seconds 1800 [--no-extra]

DIRECTORY keeps the workspaces, and one that is there already is only scored. A peer's directory has NAME.csv for each
competition, as autogluon_fit.py and mljar_fit.py write them. The Playground competitions have no test labels, so
they get only their cross-fitted score. They use their original data set unless --no-extra is given.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

import blendr
from benchmarks.common.contests import DATA_DIRECTORY, PLAYGROUND_METRICS, Contest, load_contests, print_error_ratios
from benchmarks.training.competitions import run_command
from blendr.search.sampler import CandidateSampler


def grow_workspace(init_arguments: list[str], directory: Path, seconds: float) -> dict[str, Any]:
    """Return the JSON output of `blendr grow` with its duration, from an earlier run in `directory` if there is one."""
    if (directory / "grown.json").exists():
        return json.loads((directory / "grown.json").read_text())
    directory.mkdir(parents=True, exist_ok=True)
    run_command(directory, *init_arguments)
    started = time.perf_counter()
    result = json.loads(run_command(directory, "grow", "--seconds", str(seconds), "--json"))
    result["took"] = time.perf_counter() - started
    run_command(directory, "submit", "--out", "grown.csv")
    (directory / "grown.json").write_text(json.dumps(result))
    return result


def print_playground_result(name: str, directory: Path, seconds: float, uses_extra: bool) -> None:
    arguments = ["init", str(DATA_DIRECTORY / "playground" / name), "--metric", PLAYGROUND_METRICS[name]]
    result = grow_workspace([*arguments, *(["--extra", "original.parquet"] if uses_extra else [])], directory, seconds)
    ws = blendr.open(directory)
    for info in (ws.store.read_metadata(member_name) for member_name in result["added"]):
        print(f"  {info['score']:.5f} {info['seconds']:5.0f} s  {info['recipe'].replace('blendr.', '')}")
    print(
        f"{name}: took {result['took']:.0f} s, kept {len(result['added'])} of {result['tried']}, "
        f"cross-fitted {result['cross_fitted_score']:.5f}, shown {result['score']:.5f}",
        flush=True,
    )


def print_contest_results(contests: list[Contest], root: Path, seconds: float, peers: list[Path]) -> None:
    ratios: dict[str, list[float]] = {}
    peer_names = [peer.name for peer in peers]
    print("competition | took, s | kept of tried | cross-fitted | shown | test", *peer_names, sep=" | ")
    for contest in contests:
        directory = root / contest.name
        result = grow_workspace(contest.get_init_arguments(), directory, seconds)
        error = contest.compute_error(directory / "grown.csv")
        metric = blendr.open(directory).competition.metric
        shown_errors = [metric.score_to_error(result[key]) for key in ("cross_fitted_score", "score")]
        cells = [f"{value:.5g}" for value in (*shown_errors, error)]
        for peer in peers:
            peer_submission = peer / f"{contest.name}.csv"
            cells.append(f"{contest.compute_error(peer_submission):.5g}" if peer_submission.exists() else "none")
            if peer_submission.exists():
                ratios.setdefault(peer.name, []).append(error / contest.compute_error(peer_submission))
        kept = f"{len(result['added'])} of {result['tried']}"
        print(contest.name, f"{result['took']:.0f}", kept, *cells, sep=" | ", flush=True)
    print_error_ratios(ratios)


def print_actions(directories: list[Path]) -> None:
    """Print each action's mean share of the time and of the measured gain, over the searches with any gain."""
    gain_shares: Counter[str] = Counter()
    time_shares: Counter[str] = Counter()
    histories = [CandidateSampler(blendr.open(directory).trainer, [], 0).history for directory in directories]
    searches = [history.outcomes for history in histories if any(gain for _, gain, _ in history.outcomes)]
    for outcomes in searches:
        total_gain, total_seconds = sum(gain for _, gain, _ in outcomes), sum(seconds for _, _, seconds in outcomes)
        for action, gain, seconds in outcomes:
            gain_shares[action] += gain / total_gain / len(searches)
            time_shares[action] += seconds / total_seconds / len(searches)
    for action, time_share in time_shares.most_common():
        print(f"{action:12} {time_share:4.0%} of the time, {gain_shares[action]:4.0%} of the gain")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--peers", type=Path, nargs="+", default=[])
    parser.add_argument("--no-extra", action="store_true")
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name in PLAYGROUND_METRICS:
            print_playground_result(name, options.directory / name, options.seconds, not options.no_extra)
    if contests := load_contests(options.names):
        print_contest_results(contests, options.directory, options.seconds, options.peers)
    print_actions([options.directory / name for name in options.names or [contest.name for contest in contests]])
