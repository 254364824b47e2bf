"""Plant faults in the ready pools, and measure what they cost the default blend. Every member is unverified.

python -m benchmarks.blending.audit [--seed SEED] [--verbose] [POOL...]
"""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import blendr
from benchmarks.common.planting import MemberFactory
from benchmarks.common.pools import TestPool, load_ready_pools
from blendr.audit import MemberPredictions, get_error_messages, screen_members
from blendr.typing import BoolArray, FloatArray

SMALL_POOL_SIZE = 8
TRIPLE_COUNT = 5
SUBSET_SIZES = (2, 3, 4, 6, 10, 20) * 5
TOLERANCE = 0.01

Members = dict[str, FloatArray]


class Errors(NamedTuple):
    shown: float
    test: float


class Evaluator:
    """Blends members. Most faulty members are left out, so each distinct set of accepted ones is fitted only once."""

    def __init__(self, factory: MemberFactory) -> None:
        self.factory, self.pool = factory, factory.pool
        self.blends: dict[tuple[str, ...], blendr.Blend] = {}
        self.blend_seconds = 0.0  # CPU time of the latest fit

    def split(self, members: Members, test_mask: BoolArray | slice) -> tuple[Members, Members]:
        decoded = {name: self.factory.decode(member) for name, member in members.items()}
        row_count = self.factory.row_count
        oof = {name: values[:row_count] for name, values in decoded.items()}
        return oof, {name: values[row_count:][test_mask] for name, values in decoded.items()}

    def find_rejected(self, oof: Members, test: Members) -> dict[str, str]:
        pool = next(iter(self.blends.values())).pool
        shape = (-1, pool.full_target.task.output_count)
        members = [
            MemberPredictions(name, oof[name][pool.layout.row_indices].reshape(shape), test[name].reshape(shape))
            for name in oof
        ]
        return get_error_messages(screen_members(members, pool.full_target, pool.metric, pool.layout.folds))

    def evaluate(self, members: Members, screen: bool = True, test_mask: BoolArray | slice = slice(None)) -> Errors:
        oof, test = self.split(members, test_mask)
        rejected = self.find_rejected(oof, test) if screen else {}
        names, pool = tuple(name for name in members if name not in rejected), self.pool
        if names not in self.blends:
            accepted, started = {name: oof[name] for name in names}, time.process_time()
            self.blends[names] = blendr.blend(accepted, pool.y, pool.metric, folds=pool.folds, keep=names)
            self.blend_seconds = time.process_time() - started
        blend = self.blends[names]
        test_error = pool.compute_error(pool.y_test[test_mask], blend.blender.predict(test))
        return Errors(blend.pool.metric.score_to_error(blend.score), test_error)


def generate_cases(factory: MemberFactory, source: FloatArray) -> Iterator[tuple[str, Members]]:
    faulty = dict(factory.generate_leaky_models())
    faulty |= dict(factory.generate_leaky_copies(source)) | dict(factory.generate_mismatched_copies(source))
    for name, member in faulty.items():
        yield name.split("/")[0], {name: member}
    for name in ("in-sample booster/31", "target encoding/3"):
        yield "a leak and a stack of it", {name: faulty[name], f"stack of {name}": (faulty[name] + source) / 2}
    for _ in range(TRIPLE_COUNT):
        yield "three at once", {name: faulty[name] for name in map(str, factory.rng.choice(list(faulty), 3, False))}


def run_pool(pool: TestPool, is_large: bool, seed: int, results: dict[str, list[dict[str, Any]]]) -> None:
    """The faulty copies replace their source in a large pool, and join it in a small one."""
    factory = MemberFactory(pool, seed)
    evaluator = Evaluator(factory)
    source_index = pool.find_best_member()
    source = factory.members[source_index]
    indices = np.delete(np.arange(len(factory.members)), source_index)
    if not is_large:
        indices = np.append(factory.rng.choice(indices, SMALL_POOL_SIZE - 1, replace=False), source_index)
    clean = {str(index): factory.members[index] for index in indices}
    complete = clean | {str(source_index): source}

    # A faulty copy may be dropped, or be as good as its source.
    references = [evaluator.evaluate(members, screen=False) for members in (clean, complete)]
    reference = Errors(min(errors.shown for errors in references), max(errors.test for errors in references))
    started = time.process_time()
    evaluator.find_rejected(*evaluator.split(complete, slice(None)))
    results["time"].append({"pool": pool.name, "added": (time.process_time() - started) / evaluator.blend_seconds})
    results["clean"].append({"loss": evaluator.evaluate(complete).test / references[1].test - 1})

    for fault, members in generate_cases(factory, source):
        errors = evaluator.evaluate(clean | members)
        case = {"fault": fault, "pool": pool.name, "size": len(clean), "members": ", ".join(members)}
        changes = {"test": errors.test / reference.test - 1, "shown": 1 - errors.shown / reference.shown}
        results["faults"].append(case | changes)

    levels = source[factory.row_count :, 0] + source[:, 0].std() * factory.rng.normal(size=len(pool.y_test))
    for name, member in factory.generate_sound_members(source):
        for drift, test_mask in (("none", slice(None)), ("drifted", levels > np.median(levels))):
            members, kept_fraction = clean | {name: member}, 1.0
            if evaluator.find_rejected(*evaluator.split(members, test_mask)):  # otherwise the blend is the same
                base_error = evaluator.evaluate(clean, False, test_mask).test
                gains = [base_error - evaluator.evaluate(members, screen, test_mask).test for screen in (True, False)]
                kept_fraction = gains[0] / gains[1]
            results["sound"].append({"member": name, "drift": drift, "kept": kept_fraction})

    for size in SUBSET_SIZES:
        subset = {str(index): factory.members[index] for index in factory.rng.choice(len(factory.members), size, False)}
        results["subsets"].append({"rejected": evaluator.find_rejected(*evaluator.split(subset, slice(None)))})


def print_results(results: dict[str, list[dict[str, Any]]], verbose: bool) -> None:
    faults, clean, sound, timings = (pd.DataFrame(results[key]) for key in ("faults", "clean", "sound", "time"))
    faults["within 1%"] = faults[["test", "shown"]].max(axis=1) <= TOLERANCE
    if verbose:
        print(faults[~faults["within 1%"]].round(3).to_string(), timings, sep="\n")
    summary = {"members": "count", "within 1%": "sum", "test": "max", "shown": "max"}
    print(faults.groupby("fault", sort=False).agg(summary).rename(columns={"members": "cases"}).round(3))
    print(f"Within 1%: {faults['within 1%'].mean():.1%} of {len(faults)} cases")
    print(f"Worst: test error {faults.test.max():+.1%}, error shown {-faults.shown.max():+.1%}")
    print(f"Clean pools: test error {clean.loss.mean():+.3%} on average")
    false_errors = [subset["rejected"] for subset in results["subsets"] if subset["rejected"]]
    print(f"Clean subsets with an error: {len(false_errors)} of {len(results['subsets'])}", *false_errors, sep="\n")
    print("Lowest fraction of a sound member's test gain that is kept:", sound.groupby(["member", "drift"]).kept.min())
    print(f"Added CPU time: median {timings.added.median():.0%}, highest {timings.added.max():.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="*")
    parser.add_argument("--verbose", action="store_true", help="list the cases that are not within 1%%")
    parser.add_argument("--seed", type=int, default=0, help="odd and even seeds swap which pools are small")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", blendr.AuditWarning)
    all_results: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for index, ready_pool in enumerate(load_ready_pools()):
        if not arguments.pools or ready_pool.name in arguments.pools:
            run_pool(ready_pool, (index + arguments.seed) % 2 == 0, arguments.seed, all_results)
    print_results(all_results, arguments.verbose)
