"""The seed, threads and time limit of one fit."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

MIN_SHORTENING_FRACTION = 0.6  # of the available time, before which slow steps do not shorten a schedule


@dataclass
class Deadline:
    """A time at which iterative models stop training.

    Attributes
    ----------
    end_time : float
        On the monotonic clock.
    parent : Deadline, optional
        The deadline that this one is a fraction of.
    was_reached : bool
        Whether a model stopped early because of this deadline, or of a fraction of it.
    """

    end_time: float = float("inf")
    parent: "Deadline | None" = None
    was_reached: bool = False

    def has_passed(self) -> bool:
        """Return whether training must stop now, and if so record that in `was_reached`."""
        is_late = time.monotonic() > self.end_time
        if is_late:
            self.mark_reached()
        return is_late

    def mark_reached(self) -> None:
        """Record that this deadline shortened a model's training."""
        self.was_reached = True
        if self.parent:
            self.parent.mark_reached()

    def iterate_progress(self, step_count: int) -> Iterator[float]:
        """Yield the fraction of a schedule of `step_count` steps that each step completes, ending with 1.

        Once the remaining time falls short of the remaining steps, the fraction follows the clock, so that a learning
        rate still reaches 0.
        """
        start_time = time.monotonic()
        available_seconds = max(self.end_time - start_time, 1e-9)
        for step in range(1, step_count):
            time_fraction = (time.monotonic() - start_time) / available_seconds
            if self.has_passed():
                break
            is_behind = time_fraction > max(step / step_count, MIN_SHORTENING_FRACTION)
            if is_behind:
                self.mark_reached()
            yield time_fraction if is_behind else step / step_count
        yield 1.0


@dataclass(frozen=True)
class FitContext:
    """How a model is fitted, apart from its data.

    Attributes
    ----------
    seed : int
        Seeds everything random in the fit.
    thread_count : int
        The number of threads that the fit may use.
    deadline : Deadline
    """

    seed: int = 0
    thread_count: int = 1
    deadline: Deadline = field(default_factory=Deadline)

    def create_rng(self) -> np.random.Generator:
        """Return a new generator from `seed`."""
        return np.random.default_rng(self.seed)

    def with_time_fraction(self, fraction: float) -> "FitContext":
        """Return the context of a stage that may take `fraction` of the remaining time."""
        now = time.monotonic()
        return replace(self, deadline=Deadline(now + fraction * (self.deadline.end_time - now), self.deadline))
