"""Fits a trial's schedule into train.time_limit."""

import math
import time

_FORWARD_SHARE = 1 / 3  # of a training step's work


class TimeLimit:
    """Keeps a trial's clock, and works out from the speed so far at which step training has to end."""

    def __init__(self, minutes: float | None) -> None:
        """Start the clock. With None for `minutes`, there is always time."""
        self._seconds = math.inf if minutes is None else 60 * minutes
        self._started = time.monotonic()
        self._first_step: tuple[int, float] | None = None

    @property
    def spent(self) -> float:
        """The seconds that the trial has taken."""
        return time.monotonic() - self._started

    def add_earlier(self, seconds: float) -> None:
        """Count the time that earlier attempts had spent when they saved the checkpoint that this one resumes from."""
        self._started -= seconds

    def last_step(self, step: int, planned: int, validation_batches: float) -> int | None:
        """Return the step to end with, after `step` has finished: at least the next one, and at most `planned`.

        It leaves time to score the validation rows, which have as many tokens as `validation_batches` steps.
        Return None while the speed is not known.
        """
        spent = self.spent
        left = self._seconds - spent
        if left <= 0:
            return step + 1
        if self._first_step is None:  # which is slow, so the speed is measured from its end
            self._first_step = (step, spent)
            return None
        first_step, spent_then = self._first_step
        steps_per_second = (step - first_step) / (spent - spent_then)
        steps_left = left * steps_per_second - _FORWARD_SHARE * validation_batches
        return int(min(planned, step + max(1, steps_left)))
