"""The intent-slot task, as the steps see it."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import pyarrow as pa

from textmill.data.splits import value_counts
from textmill.runtime.text import counted, one_line
from textmill.tasks.card import ModelCard
from textmill.tasks.intent_slot import baselines, files, metrics, rows
from textmill.tasks.intent_slot.cells import last_turn
from textmill.tasks.intent_slot.config import IntentSlotConfig
from textmill.tasks.intent_slot.words import FEATURES_EXAMPLE
from textmill.tasks.task import Serving, Task


class IntentSlot(Task):
    config = IntentSlotConfig
    model = "textmill.tasks.intent_slot.model:IntentSlotModel"
    strata = "label"
    read = staticmethod(files.read)
    read_inputs = staticmethod(files.read_inputs)
    parse = staticmethod(rows.parse)
    targets = staticmethod(rows.targets)
    baselines = staticmethod(baselines.baselines)
    figures = staticmethod(metrics.figures)
    answers = staticmethod(metrics.answers)
    mismatch = staticmethod(metrics.mismatch)
    statistics = staticmethod(metrics.statistics)
    metrics = staticmethod(metrics.metrics)

    def model_inputs(self, cells: dict[str, list[str]]) -> dict[str, list[str]]:
        turns = map(last_turn, cells["text"], cells.get("context", repeat("")))
        # A list of turns can spell half of an emoji, which no tokenizer takes.
        texts, contexts = ([one.encode(errors="replace").decode() for one in some] for some in zip(*turns, strict=True))
        return cells | {"text": texts, "context": contexts}

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        return value_counts(rows["label"])

    def serving(self, card: ModelCard) -> Serving:
        slot = {"label": str, "start": int, "end": int, "text": str, "score": float}
        outputs = {"intent": str, "score": float, "slots": [slot], "characters_cut": int}
        example = {"text": ["Order coffee"], "context": ["Anything else?"], "features": [FEATURES_EXAMPLE]}
        return Serving("textmill.tasks.intent_slot.serving:IntentSlotParser", outputs, example)

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        slots = (
            f"\n  {slot['label']} {slot['start']}:{slot['end']}  {one_line(slot['text'])}"
            for slot in prediction["slots"]
        )
        unread = prediction["characters_cut"]
        cut = f"\n  (cut at model.max_length: {counted(unread, 'character')} not read)" if unread else ""
        return f"{prediction['intent']}  {prediction['score']:.3f}  {one_line(text)}{''.join(slots)}{cut}"
