"""Says how the data is understood, without training or touching the store."""

import tempfile
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from textmill.config.auto import Choice, choose
from textmill.config.overrides import Overrides
from textmill.config.schema import AUTO, Config
from textmill.config.sweep import trial_config, trial_overrides
from textmill.data import dataset, spill
from textmill.data.frames import Target, frames_as_files
from textmill.data.labels import order_classes
from textmill.data.spec import Targets
from textmill.data.splits import character_lengths
from textmill.evaluation.settings import check_settings
from textmill.runtime.errors import UserError
from textmill.steps.base_model import peek_size
from textmill.tasks import get_task
from textmill.tasks.loading import load_config

_EXAMPLES = 3


class Check(BaseModel):
    """How the data is understood, as `textmill check --json` prints it."""

    rows: int
    """Usable rows of data.train, before duplicates are merged and before splitting."""
    text: str | None
    label: str | None
    columns: dict[str, str]
    """The column that each config key stands for, `text` and `label` included."""
    labels: dict[str, int]
    fingerprint: str
    dropped: dict[str, int]
    warnings: list[str]
    positive: str | None
    splits: dict[str, int] | None
    """None if the data can't be trained on. The last warning says why."""
    formats: list[str]
    characters: dict[str, int]
    examples: list[dict[str, str]]
    recipes: list[Choice]
    """What each trial would train with. Empty if the data can't be trained on."""


def check(target: Target, overrides: Overrides = ()) -> Check:
    """Read the data as `run` would, and return its columns, classes, splits and warnings.

    Data that can be read but not trained on only gets a warning.
    """
    with (
        frames_as_files(target, overrides) as (file, overrides),
        tempfile.TemporaryDirectory(prefix="textmill-check-") as scratch,
    ):
        config = load_config(file, overrides)
        task = get_task(config.task)
        reading = dataset.read(config, task, Targets(), Path(scratch))
    try:
        data = dataset.prepare(config, reading, Targets())
        metrics = get_task(config.task, data.targets.options).metrics(data.targets)
        warnings = data.warnings + check_settings(config, metrics, data.splits) + data.findings(reading)
    except UserError as error:
        data = None
        warnings = [*reading.spoiled_cell_warnings(), f"This can't be trained on. {error}"]
    rows = reading.source
    columns = reading.parsed.columns
    counts = reading.spec.label_counts(rows)
    dropped = {reason: len(found) for reason, found in reading.parsed.dropped["train"].items()}
    lengths = character_lengths(rows["text"])
    file_order = np.argsort(rows["source_row"].to_numpy())
    examples = []
    for row in spill.take(rows, file_order[:_EXAMPLES]).to_pylist():
        answer = "" if task.is_running_text else task.describe_answer(row)
        examples.append({"text": row["text"], "answer": answer})
    return Check(
        rows=len(rows),
        text=columns.get("text"),
        label=columns.get("label"),
        columns=columns,
        labels={label: counts[label] for label in order_classes(counts)},
        fingerprint=reading.fingerprints["train"],
        dropped=dropped | reading.origins["train"].skipped,
        warnings=reading.file_notes + reading.warnings + warnings,
        positive=data.targets.positive if data else None,
        splits=data.sizes if data else None,
        formats=reading.origins["train"].formats,
        characters={"min": int(lengths.min()), "median": int(np.median(lengths)), "max": int(lengths.max())},
        examples=examples,
        recipes=_recipes(config, data) if data else [],
    )


def _recipes(config: Config, data: dataset.Dataset) -> list[Choice]:
    """Return each trial's choice. The model's config is looked up only if a learning rate depends on it."""
    trials = [trial_config(config, overrides) for overrides in trial_overrides(config)]
    size = peek_size(config.model) if any(trial.train.learning_rate == AUTO for trial in trials) else None
    labels = len(data.targets.labels)
    return [choose(trial.train, size, data.sizes["train"], labels, bool(trial.model.lora)) for trial in trials]
