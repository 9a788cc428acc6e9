"""The decoder that learns the assistant's turns: its encoding, batches and loss."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import PreTrainedTokenizerBase

from textmill.data.chats import Message, answer_turns
from textmill.evaluation.metrics import Arrays
from textmill.runtime.errors import UserError
from textmill.runtime.progress import Meter, say, warn
from textmill.runtime.text import counted, one_line
from textmill.tasks.card import ModelCard
from textmill.tasks.decoder import load_decoder
from textmill.tasks.instruct.generation import Assistant
from textmill.tasks.instruct.template import ChatTemplate
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.tasks.projection import logits_only_at, summed_losses
from textmill.training.encoding import load_tokenizer, pad_lists
from textmill.training.learner import Batch
from textmill.training.scoring import score_test_rows

_IGNORED = -100
_ROWS_AT_ONCE = 2048
_PROMPTS_SHARE = 4  # however long its answer is, a prompt may keep one part in this many of the tokens
_SCHEMA = pa.schema(
    {
        "input_ids": pa.large_list(pa.int32()),
        "labels": pa.large_list(pa.int32()),
        "length": pa.int32(),
        "truncated": pa.bool_(),
        "cut_answers": pa.int32(),
        "unknown_bytes": pa.int64(),
        "row": pa.int64(),
    }
)


class ChatModel(TaskModel):
    """Learns to answer. Its loss is the cross-entropy, averaged over the tokens of the assistant's turns."""

    language_model = "CLM"

    @classmethod
    def build_tokenizer(cls, folder: Path, train_rows: pa.Table, card: ModelCard) -> PreTrainedTokenizerBase:
        tokenizer = load_tokenizer(folder)
        if not tokenizer.chat_template:
            say("The model has no chat template, so it gets a plain one. Its -Instruct variant may learn faster.")
        _template(tokenizer, card)
        return tokenizer

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        return _encode_chats(tokenizer, rows, card)

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        return card.options.get("system_prompt", "")

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        if cut := int(tokens["cut_answers"].to_numpy().sum()):
            warn(
                f"In {split}, the end of {counted(cut, 'answer')} doesn't fit into {card.max_length:,} tokens, "
                "and is not learnt. Raise model.max_length."
            )
        return tokens

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        model, new_weights = load_decoder(folder, tokenizer)
        # Whatever loads the saved folder, such as vLLM, has to stop where the turn ends.
        settings = model.generation_config
        published = np.atleast_1d(settings.eos_token_id).tolist() if settings.eos_token_id is not None else []
        settings.eos_token_id = list(dict.fromkeys([_template(tokenizer, card).end_of_turn, *published]))
        return cls(model, tokenizer, new_weights)

    def infer(self, rows: pa.Table, card: ModelCard, activity: str, *, fast: bool = True) -> Arrays:
        """Return the loss of each sequence, and what the model answers in place of each chat's last turn."""
        losses = score_test_rows(self, _encode_chats(self.tokenizer, rows, card), f"{activity}: loss", fast=fast)
        meter = Meter(f"{activity}: generating", len(rows))
        prompts = [json.loads(chat)[:-1] for chat in rows["answer"].to_pylist()]
        assistant = Assistant(self.model.eval(), self.tokenizer, card.max_length, card.options)
        replies = assistant.reply(prompts, on_progress=meter.update)
        return losses | {
            "output": np.array([reply.output for reply in replies], dtype=np.str_),
            "unfinished": np.array(["unfinished" in reply.warnings for reply in replies]),
        }

    def collate(self, rows: pa.Table) -> Batch:
        """Pad the rows on the right, where no real token looks, so there is no attention mask.

        `labels` are those of the answers' tokens only, which `positions` finds in the flattened batch.
        """
        labels = pad_lists(rows["labels"], _IGNORED).flatten()
        positions = torch.nonzero(labels != _IGNORED).flatten()
        return {
            "input_ids": pad_lists(rows["input_ids"], 0),
            "positions": positions,
            "labels": labels[positions],
            **{name: torch.tensor(rows[name].to_numpy()) for name in ("row", "unknown_bytes")},
        }

    def forward(self, model: torch.nn.Module, batch: Batch) -> Any:
        with logits_only_at(self.model, batch["positions"]):
            return model(input_ids=batch["input_ids"], use_cache=False)

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([np.count_nonzero(pc.list_flatten(rows["labels"]).to_numpy() != _IGNORED)])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        return functional.cross_entropy(outputs["logits"][0].float(), batch["labels"], reduction="sum").reshape(1)

    def eval_outputs(self, outputs: Any, batch: Batch) -> Batch:
        """Return each sequence's summed loss, its predicted tokens, the bytes that those leave out, and its row."""
        return summed_losses(outputs["logits"][0], batch) | {name: batch[name] for name in ("row", "unknown_bytes")}


@dataclass
class _Sequence:
    """Tokens that the model reads in one pass: a prompt and its answer, and perhaps further turns."""

    tokens: list[int]
    labels: list[int]
    """For each token: itself if it is an answer's."""
    truncated: bool = False
    cut_answers: int = 0
    unknown_bytes: int = 0
    """Of the answers, those that were cut off or that the tokenizer can't spell."""

    def as_row(self, row: int) -> dict[str, Any]:
        """Return the encoded row, in which each token's label is the next token."""
        shifted = {"input_ids": self.tokens[:-1], "labels": self.labels[1:], "length": len(self.tokens) - 1}
        return vars(self) | shifted | {"row": row}


def _encode_chats(tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard) -> pa.Table:
    """Return the sequences of all chats."""
    template = _template(tokenizer, card)
    parts = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        encoded = []
        for row, chat in enumerate(rows["answer"].slice(start, _ROWS_AT_ONCE).to_pylist(), start):
            try:
                encoded += [found.as_row(row) for found in _sequences(template, json.loads(chat), card.max_length)]
            except jinja2.TemplateError as error:
                raise UserError(
                    f"The model's chat template refuses a chat: {one_line(str(error), 200)}\n"
                    "Let each chat start with the user's turn, after a system prompt if it has one."
                ) from error
        parts.append(pa.Table.from_pylist(encoded, _SCHEMA))
    return pa.concat_tables(parts)


def _sequences(template: ChatTemplate, chat: list[Message], max_length: int) -> Iterator[_Sequence]:
    """Yield sequences in which each answer of a chat comes once, after a prompt that is spelled as in serving.

    Usually one holds them all. A new one starts where a prompt doesn't continue the last: because the chat was
    shortened, or because the template rewrites earlier turns.
    """
    sequence = _Sequence([], [])
    context: list[Message] = []
    for since, turn in pairwise([0, *answer_turns(chat)]):
        context += chat[since:turn]
        content = chat[turn]["content"]
        whole = template.answer(content)
        room = max(max_length - len(whole), max_length // _PROMPTS_SHARE)
        prompt, is_shortened = template.prompt(context, room)
        if is_shortened:  # down to half, so that the next answers fit into the same sequence
            context = template.without_oldest_turns(context, room // 2)
            prompt, _ = template.prompt(context, room)
        answer = whole[: max_length - len(prompt)]
        if prompt[: len(sequence.tokens)] != sequence.tokens:
            yield sequence
            sequence = _Sequence([], [])
        sequence.labels += [_IGNORED] * (len(prompt) - len(sequence.tokens)) + answer
        sequence.tokens = prompt + answer
        sequence.truncated |= is_shortened or answer != whole
        if answer != whole:
            sequence.cut_answers += 1
        sequence.unknown_bytes += max(0, len(content.encode()) - len(template.decode(answer).encode()))
    yield sequence


def _template(tokenizer: PreTrainedTokenizerBase, card: ModelCard) -> ChatTemplate:
    """Return the model's chat template. Raise UserError if it has no way to end an answer."""
    template = ChatTemplate(tokenizer, card.options.get("system_prompt", ""))
    if template.end_of_turn is None:
        raise UserError(
            "The model's tokenizer has no token that ends a text, so the model could never end an answer.\n"
            "Name a decoder such as HuggingFaceTB/SmolLM2-135M-Instruct in model.name."
        )
    return template
