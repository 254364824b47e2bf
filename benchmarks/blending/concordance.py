"""One greedy round under the concordance index, beside a loop over lifelines. Needs `pip install lifelines`.

The reference is timed on REFERENCE_CANDIDATE_COUNT candidates, and scaled to all of them. Times are CPU seconds.
"""

import time

import numpy as np
from lifelines.utils import concordance_index

import blendr
from blendr.blenders.walk import create_greedy_state
from blendr.pool.validation import build_pool

ROW_COUNT, MEMBER_COUNT, REFERENCE_CANDIDATE_COUNT = 500_000, 100, 2


def main() -> None:
    """Print both times, their ratio, and the largest difference from the reference's errors."""
    rng = np.random.default_rng(0)
    risks = rng.normal(size=ROW_COUNT).astype(np.float32)
    event_times, censoring_times = rng.exponential(np.exp(-risks)), rng.exponential(2, ROW_COUNT)
    times, events = np.minimum(event_times, censoring_times).round(3), event_times < censoring_times
    oof = risks[:, None] + rng.standard_normal((ROW_COUNT, MEMBER_COUNT), dtype=np.float32)

    _, pool = build_pool(
        blendr.HillClimb(metric="concordance"), oof, np.column_stack([times, events]), None, None, None
    )
    state = create_greedy_state(pool)
    state.apply_step(0, 1)
    candidates, step_sizes = np.arange(MEMBER_COUNT), np.full(MEMBER_COUNT, 0.5)
    state.compute_step_errors(candidates[1:3], step_sizes[1:3])  # compiles the kernels
    start = time.process_time()
    errors = state.compute_step_errors(candidates, step_sizes)
    round_seconds = time.process_time() - start

    checked = np.argsort(errors)[np.linspace(0, MEMBER_COUNT - 1, REFERENCE_CANDIDATE_COUNT).astype(int)]
    start = time.process_time()
    expected = [1 - concordance_index(times, -(oof[:, 0] + oof[:, index].astype(float)), events) for index in checked]
    reference_seconds = (time.process_time() - start) * MEMBER_COUNT / REFERENCE_CANDIDATE_COUNT
    print(
        f"blendr {round_seconds:.2f} s, lifelines {reference_seconds:.0f} s: {reference_seconds / round_seconds:.0f}x"
    )
    print(f"largest difference in error: {np.abs(errors[checked] - expected).max():.1e}")


if __name__ == "__main__":
    main()
