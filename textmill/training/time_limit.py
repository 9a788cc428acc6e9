"""Fits a trial's schedule into train.time_limit."""

import math
import time

_MEASURING_SHARE = 0.05  # of the limit, so that one slow step can't pass for the speed


class TimeLimit:
    """Keeps a trial's clock, and works out from the speed so far at which step training has to end."""

    def __init__(self, minutes: float | None) -> None:
        """Start the clock. With None for `minutes`, there is always time."""
        self._seconds = math.inf if minutes is None else 60 * minutes
        self._started = time.monotonic()
        self._first_step: tuple[int, float] | None = None
        self._step_ended = 0.0
        self._evaluation_seconds = 0.0

    @property
    def spent(self) -> float:
        """The seconds that the trial has taken."""
        return time.monotonic() - self._started

    def add_earlier(self, seconds: float) -> None:
        """Count the time that earlier attempts had spent when they saved the checkpoint that this one resumes from."""
        self._started -= seconds

    def note_evaluation(self) -> None:
        """Take the time since the last step for that of an evaluation, with its checkpoints."""
        if self._first_step:
            self._evaluation_seconds = self.spent - self._step_ended

    def last_step(self, step: int, planned: int, validation_steps: float) -> int | None:
        """Return the step to end with, after `step` has finished: at least the next one, and at most `planned`.

        It leaves time for an evaluation: as long as the last one took, and at least `validation_steps` steps.
        Return None while the speed is not known.
        """
        spent = self.spent
        self._step_ended = spent
        left = self._seconds - spent
        if left <= 0:
            return step + 1
        if self._first_step is None:  # which is slow, so the speed is measured from its end
            self._first_step = (step, spent)
        first_step, spent_then = self._first_step
        if spent - spent_then < _MEASURING_SHARE * self._seconds:
            return None
        steps_per_second = (step - first_step) / (spent - spent_then)
        reserved = max(validation_steps, self._evaluation_seconds * steps_per_second)
        steps_left = left * steps_per_second - reserved
        return int(min(planned, step + max(1, steps_left)))
