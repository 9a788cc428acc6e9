"""What one attempt at a trial keeps in the store: its best model, and the states to resume from.

    trials/KEY/ATTEMPT/step-N           a Hugging Face folder that was the best so far
    trials/KEY/resume/ATTEMPT/step-N    the trainer's state, and the trial's record up to that step

Another attempt may be running. So until the trial has ended, an attempt deletes no best model but its own.
"""

import contextlib
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from textmill.jobs.records import Trial
from textmill.jobs.trials import TrialSpec
from textmill.runtime.errors import TextmillError
from textmill.runtime.progress import warn
from textmill.store.entries import DamagedEntryError
from textmill.training.state import State

_RECORD_FILE = "so-far.json"
_KEPT = 2  # the newest may turn out to be damaged


@dataclass(frozen=True)
class Resumable:
    step: int
    so_far: Trial
    state: State


class Checkpoints:
    def __init__(self, trial: TrialSpec, scratch: Path, *, in_background: bool) -> None:
        """`in_background`, a save returns once its files are in scratch, and `wait` once they are in the store."""
        self._trial, self._store, self._scratch = trial, trial.job.store, scratch
        attempt = uuid.uuid4().hex[:12]
        # Two attempts at one trial give different weights on a GPU, so they never share a best model.
        self.key, self._resume_key = f"{trial.key}/{attempt}", f"{trial.resume_key}/{attempt}"
        self._bests: set[int] = set()
        self._states: dict[str, int | None] = {}
        """Oldest first, each with the step of this attempt's best model that it needs."""
        # One thread, so that a state never reaches the store before the best model that it names.
        self._uploader = ThreadPoolExecutor(1) if in_background else None
        self._uploads: list[Future[None]] = []

    def newest(self, fits: Callable[[State], bool]) -> Resumable | None:
        """The furthest state of any attempt that is whole. Its best model is copied to this attempt."""
        keys = self._store.backend.keys(self._trial.resume_key)
        found = (re.fullmatch(r"(.+/step-(\d+))/manifest\.json", key) for key in keys)
        candidates = sorted((int(match[2]), match[1]) for match in found if match)
        while candidates:
            step, key = candidates.pop()
            try:
                so_far, state = self._take_over(key, fits)
            except DamagedEntryError as error:
                warn(f"Skipped the checkpoint of step {step:,}: {error}")
                continue
            self._states = dict.fromkeys([*(older for _, older in candidates), key])
            return Resumable(step, so_far, state)
        return None

    def save_best(self, step: int, write: Callable[[Path], None]) -> None:
        self._add(Trial.checkpoint_key(self.key, step), write, lambda: self._bests.add(step))

    def save_state(self, step: int, so_far: Trial, state: State) -> None:
        def write(folder: Path) -> None:
            state.save(folder)
            (folder / _RECORD_FILE).write_text(so_far.model_dump_json(), encoding="utf-8")

        key = Trial.checkpoint_key(self._resume_key, step)
        self._add(key, write, lambda: self._states.update({key: so_far.best_step}))

    def wait(self, leaving: int = 0) -> None:
        """Until at most so many uploads are left. It raises what made one fail."""
        while len(self._uploads) > leaving:
            self._uploads[0].result()
            del self._uploads[0]

    def _take_over(self, key: str, fits: Callable[[State], bool]) -> tuple[Trial, State]:
        with self._lent(key) as folder:
            so_far, state = Trial.model_validate_json((folder / _RECORD_FILE).read_bytes()), State.load(folder)
        if not fits(state):
            raise DamagedEntryError("its weights don't fit the model, as after an upgrade of transformers.")
        if step := so_far.best_step:
            theirs, own = Trial.checkpoint_key(so_far.key, step), Trial.checkpoint_key(self.key, step)
            with self._lent(theirs) as folder:
                copy, original = self._store.add(own, folder), self._store.find(theirs)
                if original is None or copy.files != original.files:
                    self._store.remove(own)
                    raise DamagedEntryError
            self._bests.add(step)
        return so_far, state

    @contextlib.contextmanager
    def _lent(self, key: str) -> Iterator[Path]:
        """An entry's files. In a folder store they are no copies, and a running attempt may delete them at any time."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            try:
                yield self._store.fetch(key, Path(scratch))
            except (TextmillError, OSError, RuntimeError, SafetensorError) as error:
                if isinstance(error, DamagedEntryError) or not self._store.find_intact(key, Path(scratch)):
                    raise DamagedEntryError(f"{self._store.backend.uri(key)} is damaged or gone.") from error
                raise

    def _add(self, key: str, write: Callable[[Path], None], note: Callable[[], None]) -> None:
        self.wait(leaving=1)
        _fill(folder := self._scratch / f"checkpoint-{uuid.uuid4().hex[:8]}", write)
        if self._uploader:
            self._uploads.append(self._uploader.submit(self._upload, key, folder, note))
        else:
            self._upload(key, folder, note)

    def _upload(self, key: str, folder: Path, note: Callable[[], None]) -> None:
        try:
            self._store.add(key, folder)
        except TextmillError:
            # Another attempt has ended the trial and cleared this one's place. Its result is the one that counts.
            if self._trial.finished(self._scratch) is None:
                raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        note()
        self._prune()

    def _prune(self) -> None:
        for key in list(self._states)[:-_KEPT]:
            self._store.remove(key)
            del self._states[key]
        for step in sorted(self._bests)[:-1]:
            if step not in self._states.values():
                self._store.remove(Trial.checkpoint_key(self.key, step))
                self._bests.remove(step)


def _fill(folder: Path, write: Callable[[Path], None]) -> None:
    try:
        folder.mkdir()
        write(folder)
    except Exception as error:
        shutil.rmtree(folder, ignore_errors=True)
        # safetensors and tokenizers raise no OSError. They only quote it.
        if not isinstance(error, OSError) and "(os error" not in str(error):
            raise
        raise TextmillError(
            f"Can't write a checkpoint to {folder.parent}: {error}\n"
            "It needs room for three times the model's weights. Free some, or set TMPDIR to a larger disk."
        ) from error
