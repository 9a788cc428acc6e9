"""The intent-slot task, as the steps see it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from textmill.data.labels import label_key
from textmill.data.reading import ReadOptions, Table
from textmill.data.reading.table import Part
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import value_counts
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, MetricSet
from textmill.runtime.text import counted, listed, one_line
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.intent_slot import files
from textmill.tasks.intent_slot.config import IntentSlotConfig, IntentSlotData
from textmill.tasks.intent_slot.features import FEATURES_EXAMPLE
from textmill.tasks.intent_slot.metrics import (
    build_answers,
    build_figures,
    build_metrics,
    count_classes,
    row_statistics,
    score_baselines,
)
from textmill.tasks.intent_slot.rows import choose_targets, parse_rows, slot_names, split_last_turn
from textmill.tasks.tagging.spans import SERVED_SPAN
from textmill.tasks.task import Serving, Task


class IntentSlot(Task):
    """Gives each text one intent, and marks its slots: named spans such as a city or a date."""

    config = IntentSlotConfig
    model = "textmill.tasks.intent_slot.model:IntentSlotModel"
    is_exportable = True
    strata = "label"
    label_options = ("slots",)
    labels_whole_rows = True

    def read(self, source: str, data: IntentSlotData, options: ReadOptions, split: str) -> Table:
        return files.read_source(source, options, split)

    def read_inputs(self, source: str, data: IntentSlotData, options: ReadOptions) -> Iterator[Part]:
        return files.read_source_inputs(source, options)

    def model_inputs(self, cells: dict[str, list[str]]) -> dict[str, list[str]]:
        """Move the earlier turns of each conversation from `text` to `context`."""
        given_contexts = cells.get("context", [""] * len(cells["text"]))
        texts = []
        contexts = []
        for cell, given_context in zip(cells["text"], given_contexts, strict=True):
            text, context = split_last_turn(cell, given_context)
            # A list of turns can spell half of an emoji, which no tokenizer takes.
            texts.append(text.encode(errors="replace").decode())
            contexts.append(context.encode(errors="replace").decode())
        return cells | {"text": texts, "context": contexts}

    def parse(self, config: IntentSlotConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        return parse_rows(config, tables, known)

    def targets(
        self, config: IntentSlotConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        return choose_targets(config, parsed, splits)

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        return value_counts(rows["label"])

    def more_labels(self, rows: pa.Table) -> dict[str, set[str]]:
        return {"slots": slot_names(rows)}

    def metrics(self, targets: Targets) -> MetricSet:
        return build_metrics()

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        return row_statistics(outputs, rows, card, targets)

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return score_baselines(train, test, targets)

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        return build_answers(statistics, rows, targets)

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        return build_figures(statistics, targets)

    def class_counts(self, statistics: Arrays, targets: Targets) -> list[ClassCounts]:
        return count_classes(statistics, targets)

    def unrelated_labels(self, card: ModelCard, targets: Targets) -> str | None:
        if not set(map(label_key, card.labels)) & set(map(label_key, targets.labels)):
            return f"its intents are {listed(card.labels)}, while the data's are {listed(targets.labels)}"
        model_slots = card.options["slots"]
        data_slots = targets.options["slots"]
        if not set(model_slots) & set(data_slots):
            return f"its slots are {listed(model_slots)}, while the data's are {listed(data_slots)}"
        return None

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"intent": str, "score": float, "slots": [SERVED_SPAN], "characters_cut": int}
        example = {"text": ["Order coffee"], "context": ["Anything else?"], "features": [FEATURES_EXAMPLE]}
        return Serving(
            "textmill.tasks.intent_slot.serving:IntentSlotParser",
            outputs,
            example,
            network="textmill.tasks.intent_slot.joint:JointNetwork",
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        lines = [f"{prediction['intent']}  {prediction['score']:.3f}  {one_line(text)}"]
        for slot in prediction["slots"]:
            lines.append(f"  {slot['label']} {slot['start']}:{slot['end']}  {one_line(slot['text'])}")
        if unread := prediction["characters_cut"]:
            lines.append(f"  (cut at model.max_length: {counted(unread, 'character')} not read)")
        return "\n".join(lines)
