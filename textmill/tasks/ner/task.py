"""The ner task, as the steps see it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.label_cells import parse_list
from textmill.data.labels import LabelMap, label_key
from textmill.data.reading import Table
from textmill.data.reading.conll import is_tag
from textmill.data.reading.names import name_key
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import sample
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet, best_of, mean_of, score
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed, one_line
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.likelihood import ratio
from textmill.tasks.ner import OUTSIDE_PENALTIES
from textmill.tasks.ner.config import NerConfig
from textmill.tasks.ner.rows import choose_targets, count_types, parse_rows, token_column
from textmill.tasks.tagging import scores
from textmill.tasks.tagging.spans import SERVED_SPAN, Span, spans_in
from textmill.tasks.tagging.tags import TaggedWord, join_words
from textmill.tasks.task import Serving, Task

_KIND = "entities"
_NOTHING = "no-entities baseline"
_MOST_LOOKUP_ROWS = 20_000


class Ner(Task):
    """Marks the entities of a text: named spans such as people, places or products."""

    config = NerConfig
    model = "textmill.tasks.ner.model:EntityTagger"
    is_exportable = True

    def input_text(self, table: Table, taken: list[str]) -> str:
        has_text = "text" in map(name_key, table.cells.column_names)
        return (None if has_text else token_column(table)) or super().input_text(table, taken)

    def model_inputs(self, cells: dict[str, list[str]]) -> dict[str, list[str]]:
        """Join each list of tokens by spaces, as training does."""
        texts = [
            " ".join(parse_list(cell) or [cell]) if cell.startswith(('["', "['")) else cell for cell in cells["text"]
        ]
        return cells | {"text": [text.encode(errors="replace").decode() for text in texts]}

    def parse(self, config: NerConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        return parse_rows(config, tables, known)

    def targets(
        self, config: NerConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        return choose_targets(parsed, splits)

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        return count_types(rows)

    def describe_answer(self, row: Mapping[str, Any]) -> str:
        return _describe(row["text"], [Span(*span) for span in json.loads(row["spans"])])

    def metrics(self, targets: Targets) -> MetricSet:
        metrics = scores.span_metrics(_KIND) | {
            "exact_match": Metric(partial(mean_of, "all_spans_right")),
            "loss": Metric(_loss, higher_is_better=False),
        }
        headline = ["f1", "precision", "recall"]
        return MetricSet(metrics, select="f1", gate="f1", headline=headline, baseline=_NOTHING, baseline_metric="f1")

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        """Join each row's windows, and compare its entities with the true ones.

        A type that the data no longer has is left out of the model's answers, or dropping one would pass for a gain.
        """
        words: list[list[TaggedWord]] = [[] for _ in range(len(rows))]
        tags = outputs["tags"][..., OUTSIDE_PENALTIES.index(card.options.get("outside_penalty", 0))]
        for row, places, own in zip(outputs["row"], outputs["words"].tolist(), tags.tolist(), strict=True):
            words[row] += [TaggedWord(start, end, tag, 1) for (start, end), tag in zip(places, own, strict=True) if end]
        found = [[Span(span.start, span.end, card.labels[span.number]) for span in join_words(own)] for own in words]
        sums = {name: np.bincount(outputs["row"], outputs[name], len(rows)) for name in ("nats", "known_words")}
        return _compare(found, rows, targets) | sums

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: NerConfig
    ) -> tuple[ModelCard, list[str]]:
        """Return the card with the smallest penalty that gives the best score.

        Most words are in no entity, so a model that is unsure of one tends to leave it out.
        """
        if not config.select.outside_penalty:
            return card, []
        metrics = self.metrics(targets).all
        name = config.select.metric or "f1"
        name = name if metrics[name].higher_is_better else "f1"
        cards = [replace(card, options=card.options | {"outside_penalty": penalty}) for penalty in OUTSIDE_PENALTIES]
        scored = [(own, score(metrics, self.statistics(outputs, rows, own, targets))[name]) for own in cards]
        return best_of(scored, higher_is_better=True) or card, []

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        seen = sample(train, _MOST_LOOKUP_ROWS, None)
        found = scores.look_up_spans(seen["text"].to_pylist(), spans_in(seen["spans"]), test["text"].to_pylist())
        return {_NOTHING: _compare([[]] * len(test), test, targets), scores.LOOKUP: _compare(found, test, targets)}

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        texts = rows["text"].to_pylist()
        true = list(spans_in(rows["spans"]))
        found = [scores.from_array(spans, targets.labels + targets.unseen) for spans in statistics["found_spans"]]
        expected, given = (np.array(list(map(_describe, texts, spans)), dtype=object) for spans in (true, found))
        return Answers(expected, given, statistics["all_spans_right"], spans=(true, found))

    def class_counts(self, statistics: Arrays, targets: Targets) -> list[ClassCounts]:
        return [scores.count_spans("entity type", targets.labels + targets.unseen, statistics)]

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        (counts,) = self.class_counts(statistics, targets)
        return Figures(per_class=scores.class_scores(counts))

    def unrelated_labels(self, card: ModelCard, targets: Targets) -> str | None:
        if not set(map(label_key, card.labels)) & set(map(label_key, targets.labels)):
            return f"its entity types are {listed(card.labels)}, while the data's are {listed(targets.labels)}"
        return None

    def imported_card(self, card: ModelCard, config: NerConfig, model_config: Mapping[str, Any]) -> ModelCard:
        """Return the card with the model's entity types, and with the tag that each of its outputs stands for."""
        own = [str(tag) for _, tag in sorted(model_config["id2label"].items())]
        if "O" not in own or not all(map(is_tag, own)):
            raise UserError(
                f"The model's labels are {listed(own)}, and no tags such as O, B-PER and I-PER.\n"
                "Write those into id2label in its config.json."
            )
        types = list(dict.fromkeys(tag[2:] for tag in own if tag != "O"))
        if unknown := [old for old in config.data.label_map if label_key(old) not in map(label_key, types)]:
            raise UserError(f"data.label_map renames {listed(unknown)}, but the model's types are {listed(types)}.")
        tags = [0 if tag == "O" else 2 * types.index(tag[2:]) + (1 if tag[0] in "BSU" else 2) for tag in own]
        return replace(
            card, labels=list(map(LabelMap(config.data.label_map), types)), options={"tags_of_outputs": tags}
        )

    def serving(self, card: ModelCard) -> Serving:
        example = {"text": ["Any text, of any length."]}
        return Serving(
            "textmill.tasks.ner.serving:EntityFinder",
            {"entities": [SERVED_SPAN]},
            example,
            network="textmill.tasks.torch_network:TokenNetwork",
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        lines = [
            f"  {entity['label']} {entity['start']}:{entity['end']}  {entity['score']:.3f}  {one_line(entity['text'])}"
            for entity in prediction["entities"]
        ]
        return "\n".join([one_line(text), *(lines or ["  (no entities)"])])


def _compare(found: Sequence[list[Span]], rows: pa.Table, targets: Targets) -> Arrays:
    """Return the statistics of these entities, in the targets' spelling and without the types that those lack."""
    names = targets.labels + targets.unseen
    by_key = {label_key(name): name for name in names}
    true = [[span._replace(name=by_key.get(span.name, span.name)) for span in own] for own in spans_in(rows["answer"])]
    current = [
        [span._replace(name=by_key[key]) for span in own if (key := label_key(span.name)) in by_key] for own in found
    ]
    return scores.compare_spans(true, current, names, _KIND)


def _describe(text: str, spans: list[Span]) -> str:
    return " ".join(scores.format_spans(text, spans)) or "(none)"


def _loss(statistics: Arrays, counts: NDArray[Any]) -> float:
    return ratio(statistics["nats"], statistics["known_words"], counts) if "nats" in statistics else np.nan
