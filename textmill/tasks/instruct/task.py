"""The instruct task, as the steps see it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.data.chats import Message, UnsupportedChatError, answer_turns, parse_chat
from textmill.data.reading import Table
from textmill.data.spec import Parsed, Targets
from textmill.evaluation.metrics import Arrays, Metric, MetricSet, mean_of
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.generated import chrf_counts, chrf_of, generation_metrics
from textmill.tasks.instruct.config import InstructConfig
from textmill.tasks.instruct.rows import USUAL_NAMES, chats_of, choose_targets, json_in, parse_rows
from textmill.tasks.likelihood import STARTING_MODEL, likelihood_metrics, per_token_of
from textmill.tasks.task import Serving, Task

_IMPORTED_NEW_TOKENS = 512
_WARNINGS = {
    "shortened": "The chat is longer than the model takes, so it did not read all of it.",
    "unfinished": "Generation reached max_new_tokens, so the answer is cut off.",
}


class Instruct(Task):
    """Answers a prompt, or the last turn of a chat."""

    config = InstructConfig
    model = "textmill.tasks.instruct.model:ChatModel"
    generates = True
    input_names = USUAL_NAMES

    def model_inputs(self, cells: dict[str, list[str]]) -> dict[str, list[str]]:
        """Make the last turn of the user the `text` of each whole chat, and what comes before it the `history`."""
        texts = list(cells["text"])
        histories = list(cells.get("history", [""] * len(texts)))
        for row, cell in enumerate(cells["text"]):
            try:
                chat = parse_chat(cell)
            except UnsupportedChatError:
                chat = []
            if chat is not None:
                last = max((turn for turn, message in enumerate(chat) if message["role"] == "user"), default=None)
                texts[row] = "" if last is None else chat[last]["content"].encode(errors="replace").decode()
                histories[row] = json.dumps(chat[:last])
        return cells | {"text": texts, "history": histories}

    def parse(self, config: InstructConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        return parse_rows(config, tables)

    def targets(
        self, config: InstructConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        return choose_targets(config, splits["train"]), []

    def metrics(self, targets: Targets) -> MetricSet:
        metrics = likelihood_metrics() | generation_metrics()
        headline = ["exact_match", "chrf", "bits_per_byte"]
        if targets.options.get("json_answers"):
            metrics["valid_json"] = Metric(partial(mean_of, "valid_json"), on_validation=False)
            headline.append("valid_json")
        gate = "exact_match" if targets.options.get("short_answers") else "bits_per_byte"
        return MetricSet(
            metrics, select="loss", gate=gate, headline=headline, baseline=STARTING_MODEL, baseline_metric=gate
        )

    def possible_metrics(self) -> Mapping[str, Metric]:
        return self.metrics(Targets(options={"json_answers": True})).all

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        """Sum the losses of each row's sequences, and where text was generated compare it with the last answer."""
        statistics: Arrays = {
            name: np.bincount(outputs["row"], outputs[name], len(rows)) for name in ("nats", "tokens", "unknown_bytes")
        }
        statistics["bytes"] = np.array([_answer_bytes(chat) for chat in chats_of(rows)])
        if "output" not in outputs:
            return statistics
        given = outputs["output"].tolist()
        references = rows["references"].to_pylist()
        exact = [_normal_form(output) == _normal_form(own[0]) for output, own in zip(given, references, strict=True)]
        return statistics | {
            "output": outputs["output"],
            "unfinished": outputs["unfinished"],
            "exact": np.array(exact),
            "chrf": chrf_counts(given, references),
            "valid_json": np.array([json_in(output) is not None for output in given]),
        }

    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        return {STARTING_MODEL: score_base()}

    def comparable(self, statistics: Arrays, challenger: Arrays) -> Arrays:
        return per_token_of(challenger, statistics)

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
        """Return each row's output. Hardly any long answer is exact, so those also say how far off they are by chrF."""
        expected = np.array([references[0] for references in rows["references"].to_pylist()], dtype=object)
        answers = Answers(expected, statistics["output"], statistics["exact"])
        if targets.options["short_answers"]:
            return answers
        return replace(answers, errors=np.array([1 - chrf_of(counts) for counts in statistics["chrf"]]))

    def imported_card(self, card: ModelCard, config: InstructConfig, model_config: Mapping[str, Any]) -> ModelCard:
        options = {
            "system_prompt": config.data.system_prompt or "",
            "max_new_tokens": config.model.max_new_tokens or _IMPORTED_NEW_TOKENS,
            "short_answers": False,
            "json_answers": False,
        }
        return replace(card, options=options)

    def serving(self, card: ModelCard) -> Serving:
        return Serving(
            "textmill.tasks.instruct.serving:ChatAssistant",
            outputs={"output": str, "warnings": [str]},
            example={"text": ["Hello"], "input": [""], "system": [""], "history": ["[]"]},
            params={"temperature": 0.0, "seed": 0, "max_new_tokens": 0},
            network="textmill.tasks.torch_network:CausalNetwork",
        )

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return "\n".join([prediction["output"], *(f"  ! {_WARNINGS[name]}" for name in prediction["warnings"])])


def _answer_bytes(chat: list[Message]) -> int:
    return sum(len(chat[turn]["content"].encode()) for turn in answer_turns(chat))


def _normal_form(answer: str) -> str:
    """Return what is equal for answers that differ only in white space, or as JSON in the order of their keys."""
    value = json_in(answer)
    return " ".join(answer.split()) if value is None else json.dumps(value, sort_keys=True)
