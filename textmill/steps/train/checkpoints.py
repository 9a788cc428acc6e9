"""What one attempt at a trial keeps in the store: its best model, and the states to resume from.

    trials/KEY/ATTEMPT/step-N           a Hugging Face folder that was the best so far; with LoRA, only what trains
    trials/KEY/ATTEMPT_whole/step-N     with LoRA, the Hugging Face folder that is made of that at the end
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
    """A checkpoint to resume from: the trainer's state, and the trial's record up to that step."""

    step: int
    so_far: Trial
    state: State


class Checkpoints:
    """Uploads one attempt's checkpoints, deletes those that are outdated, and finds the one to resume from."""

    def __init__(self, trial: TrialSpec, scratch: Path, *, in_background: bool) -> None:
        """With `in_background`, a save returns once its files are in scratch, and `wait` once they are in the store."""
        self._trial = trial
        self._store = trial.job.store
        self._scratch = scratch
        attempt = uuid.uuid4().hex[:12]
        # Two attempts at one trial give different weights on a GPU, so they never share a best model.
        self.key = f"{trial.key}/{attempt}"
        self._resume_key = f"{trial.resume_key}/{attempt}"
        self._best_steps: set[int] = set()
        self._states: dict[str, int | None] = {}
        """The stored states' keys, oldest first, each with its best step. That is None for another attempt's state."""
        # One thread, so that a state never reaches the store before the best model that it names.
        self._uploader = ThreadPoolExecutor(1) if in_background else None
        self._uploads: list[Future[None]] = []

    def newest(self, fits: Callable[[State], bool]) -> Resumable | None:
        """Return the furthest state of any attempt that is intact and `fits`, or None.

        Its best model is copied to this attempt.
        """
        candidates = self._stored_states()
        while candidates:
            step, key = candidates.pop()
            try:
                so_far, state = self._take_over(key, fits)
            except DamagedEntryError as error:
                warn(f"Skipped the checkpoint of step {step:,}: {error}")
                continue
            # Adopt the older states, so that pruning deletes them.
            self._states = dict.fromkeys([*(older for _, older in candidates), key])
            return Resumable(step, so_far, state)
        return None

    def save_best(self, step: int, write: Callable[[Path], None]) -> None:
        """Upload the best model so far. `write` fills a folder with its files."""
        self._add(Trial.checkpoint_key(self.key, step), write, lambda: self._best_steps.add(step))

    def convert_best(self, step: int, write: Callable[[Path, Path], None]) -> None:
        """Upload a whole model as the attempt's result. `write` reads the best checkpoint, and fills a folder.

        From then on, `key` is that model's.
        """
        try:
            with self._fetched(Trial.checkpoint_key(self.key, step)) as best:
                self.key += "_whole"
                self.save_best(step, lambda folder: write(best, folder))
        except DamagedEntryError:
            if self._trial.finished(self._scratch) is None:  # as in `_upload`
                raise
        self.wait()

    def save_state(self, step: int, so_far: Trial, state: State) -> None:
        """Upload a state to resume from, with the trial's record up to this step."""

        def write(folder: Path) -> None:
            state.save(folder)
            (folder / _RECORD_FILE).write_text(so_far.model_dump_json(), encoding="utf-8")

        key = Trial.checkpoint_key(self._resume_key, step)
        self._add(key, write, lambda: self._states.update({key: so_far.best_step}))

    def wait(self, leaving: int = 0) -> None:
        """Wait until at most `leaving` uploads are left, and raise the error of any that failed."""
        while len(self._uploads) > leaving:
            self._uploads[0].result()
            del self._uploads[0]

    def _stored_states(self) -> list[tuple[int, str]]:
        """Return the step and the key of every attempt's states, by rising step."""
        files = self._store.backend.keys(self._trial.resume_key)
        matches = (re.fullmatch(r"(?P<key>.+/step-(?P<step>\d+))/manifest\.json", file) for file in files)
        return sorted((int(match["step"]), match["key"]) for match in matches if match)

    def _take_over(self, key: str, fits: Callable[[State], bool]) -> tuple[Trial, State]:
        """Load the state at `key`, copy its best model to this attempt, and return its record and the state."""
        with self._fetched(key) as folder:
            so_far = Trial.model_validate_json((folder / _RECORD_FILE).read_bytes())
            state = State.load(folder)
        if not fits(state):
            raise DamagedEntryError("its weights don't fit the model, as after an upgrade of transformers.")
        if step := so_far.best_step:
            theirs = Trial.checkpoint_key(so_far.key, step)
            own = Trial.checkpoint_key(self.key, step)
            with self._fetched(theirs) as folder:
                copy = self._store.add(own, folder)
                original = self._store.find(theirs)
                if original is None or copy.files != original.files:
                    self._store.remove(own)
                    raise DamagedEntryError
            self._best_steps.add(step)
        return so_far, state

    @contextlib.contextmanager
    def _fetched(self, key: str) -> Iterator[Path]:
        """Yield a folder with an entry's files, and raise DamagedEntryError if they go while they are read.

        In a folder store they are no copies, and a running attempt may delete them at any time.
        """
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            try:
                yield self._store.fetch(key, Path(scratch))
            except (TextmillError, OSError, RuntimeError, SafetensorError) as error:
                if isinstance(error, DamagedEntryError) or not self._store.find_intact(key, Path(scratch)):
                    raise DamagedEntryError(f"{self._store.backend.uri(key)} is damaged or gone.") from error
                raise

    def _add(self, key: str, write: Callable[[Path], None], on_stored: Callable[[], None]) -> None:
        """Write a checkpoint to scratch, upload it, and then call `on_stored`."""
        self.wait(leaving=1)
        folder = self._scratch / f"checkpoint-{uuid.uuid4().hex[:8]}"
        _write_folder(folder, write)
        if self._uploader:
            self._uploads.append(self._uploader.submit(self._upload, key, folder, on_stored))
        else:
            self._upload(key, folder, on_stored)

    def _upload(self, key: str, folder: Path, on_stored: Callable[[], None]) -> None:
        try:
            self._store.add(key, folder)
        except TextmillError:
            # Another attempt has ended the trial and cleared this one's place. Its result is the one that counts.
            if self._trial.finished(self._scratch) is None:
                raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        on_stored()
        self._prune()

    def _prune(self) -> None:
        """Delete all but the newest states, and each earlier best model that none of those needs."""
        for key in list(self._states)[:-_KEPT]:
            self._store.remove(key)
            del self._states[key]
        for step in sorted(self._best_steps)[:-1]:
            if step not in self._states.values():
                self._store.remove(Trial.checkpoint_key(self.key, step))
                self._best_steps.remove(step)


def _write_folder(folder: Path, write: Callable[[Path], None]) -> None:
    """Create `folder`, have `write` fill it, and explain a failure of the disk."""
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
            "It needs room for up to six times the model's weights. Free some, or set TMPDIR to a larger disk."
        ) from error
