"""Trains each task's own model, from raw rows to its answers, on a small random network."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers

from benchmarks.gpu import Finding
from benchmarks.speed.contenders import plain_recipe
from textmill.tasks.card import ModelCard
from textmill.tasks.causal_lm.model import CausalLanguageModel
from textmill.tasks.classify.model import Classifier, MultiLabelClassifier
from textmill.tasks.instruct.model import ChatModel
from textmill.tasks.intent_slot.model import IntentSlotModel
from textmill.tasks.masked_lm.model import MaskedLanguageModel
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.tasks.ner.model import EntityTagger
from textmill.tasks.regress.model import Regressor
from textmill.tasks.seq2seq.model import RewritingModel
from textmill.training.fast.attention import kernels_for
from textmill.training.trainer import Callbacks, Trainer

STEPS = 80
_BATCH_SIZE = 16
_WORDS = "one two three four five six seven eight nine ten".split()  # noqa: SIM905
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
_IDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
_SETTINGS = {
    "distilbert": {"hidden_dim": 128},
    "modernbert": {"local_attention": 8, "initializer_range": 0.1, "cls_token_id": 2, "sep_token_id": 3},
    "llama": {"num_key_value_heads": 1},
    "t5": {"d_kv": 32, "d_ff": 128, "num_decoder_layers": 2, "decoder_start_token_id": 0},
}
_CLASSES = {"gpt2": "AutoModelForCausalLM", "llama": "AutoModelForCausalLM", "t5": "AutoModelForSeq2SeqLM"}


@dataclass(frozen=True)
class Case:
    """A task's model on one kind of network, and what each row has beside its text."""

    model: type[TaskModel]
    network: str
    columns: Callable[[str], dict[str, Any]] = lambda text: {}
    options: dict[str, Any] = field(default_factory=dict)
    most_loss: float = 0.5
    """At the end. It is less than that of guessing."""


def _parity(text: str) -> str:
    return "odd" if _WORDS.index(text.split()[0]) % 2 else "even"


def _first_word(text: str) -> str:
    return json.dumps([[0, text.index(" "), _parity(text)]])


def _utterance(text: str) -> dict[str, Any]:
    cells = {"label": _parity(text), "slots": _first_word(text), "context": "", "features": ""}
    return cells | {"doc_weight": None, "word_weight": None}


def _chat(text: str) -> dict[str, Any]:
    turns = [{"role": "user", "content": text}, {"role": "assistant", "content": text.split()[0]}]
    return {"answer": json.dumps(turns)}


CASES = [
    *(
        Case(Classifier, network, lambda text: {"answer": _parity(text)})
        for network in ("bert", "distilbert", "roberta", "electra", "modernbert")
    ),
    Case(MultiLabelClassifier, "bert", lambda text: {"answer": json.dumps([_parity(text)])}, {"multi_label": True}),
    Case(Regressor, "bert", lambda text: {"answer": str(_WORDS.index(text.split()[0]))}, {"mean": 4.5, "scale": 3}),
    Case(EntityTagger, "bert", lambda text: {"answer": _first_word(text)}),
    Case(IntentSlotModel, "bert", _utterance, {"slots": ["even", "odd"], "features": [], "gazetteer": {}}),
    Case(MaskedLanguageModel, "bert", most_loss=2.45),
    Case(CausalLanguageModel, "gpt2", options={"pretrained": True}),
    Case(ChatModel, "llama", _chat, {"system_prompt": "", "max_new_tokens": 4}, most_loss=1),
    Case(
        RewritingModel,
        "t5",
        lambda text: {"references": [text.split()[0]]},
        {"prefix": "", "num_beams": 2, "max_new_tokens": 4},
        most_loss=1,
    ),
]


class _Losses(Callbacks):
    def __init__(self) -> None:
        self.values: list[float] = []

    def on_log(self, step: int, values: dict[str, float]) -> None:
        self.values.append(values["loss"])


def learns(case: Case, precision: str, scratch: Path) -> Iterator[Finding]:
    """Check that the loss falls, on the fastest path, and that the saved model answers raw rows."""
    losses = _Losses()
    trainer = trainer_of(case, precision, scratch, losses)
    trainer.train()
    first, last = np.mean(losses.values[:5]), np.mean(losses.values[-5:])
    path = "stock" if case.network == "t5" else f"packed, {kernels_for(trainer.device, precision)[0].__name__}"
    folder = Path(tempfile.mkdtemp(dir=scratch))
    trainer.learner.model.save_pretrained(folder)
    trainer.learner.tokenizer.save_pretrained(folder)
    outputs = case.model.open(folder, _card(case)).infer(_rows(case)[:32], _card(case), "")
    answers = all(np.isfinite(values).all() for values in outputs.values() if values.dtype.kind == "f")
    yield (
        last < case.most_loss and trainer.forward.name == path and answers,
        f"{case.model.__name__} on {case.network} in {precision}: loss {first:.2f} to {last:.2f}, "
        f"{trainer.forward.name}, {'answers' if answers else 'NO answers'}",
    )


def trainer_of(case: Case, precision: str, scratch: Path, callbacks: Callbacks) -> Trainer:
    """Return a trainer of the case, which is the same each time."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    _save_network(case.network, folder)
    raw = _rows(case)
    card = _card(case)
    tokenizer = case.model.build_tokenizer(folder, raw, card)
    rows, held_out = (case.model.encode(tokenizer, raw, card, split) for split in ("train", "validation"))
    # The real config needs pydantic.
    weights = {"label_weights": None, "slot_weights": None, "doc_weight": 1.0, "word_weight": 1.0}
    train = SimpleNamespace(batch_size=_BATCH_SIZE, mask_rate=0.15, **weights)
    config = SimpleNamespace(train=train, model=SimpleNamespace(name=case.network))
    learner = case.model.load(folder, tokenizer, card, TrainSetup(rows, config))
    recipe = replace(
        plain_recipe(_BATCH_SIZE),
        max_steps=STEPS,
        learning_rate=1e-3 if case.network == "modernbert" else 2e-3,
        precision=precision,
    )
    return Trainer(learner, recipe, rows, held_out, lambda outputs: {}, callbacks)


def _card(case: Case) -> ModelCard:
    return ModelCard("", 32, ["even", "odd"], options=case.options)


def _rows(case: Case) -> pa.Table:
    """Return texts that count on from some number, for 3 to 24 words."""
    texts = [" ".join((_WORDS * 4)[start : start + size]) + " " for start in range(10) for size in range(3, 25)]
    return pa.Table.from_pylist([{"text": text} | case.columns(text) for text in texts])


def _save_network(network: str, folder: Path) -> None:
    vocabulary = {token: number for number, token in enumerate([*_SPECIAL, *_WORDS])}
    transformers.BertTokenizer(vocab=vocabulary, eos_token="[SEP]").save_pretrained(folder)
    settings = _SIZES | _IDS | _SETTINGS.get(network, {})
    config = transformers.AutoConfig.for_model(network, vocab_size=len(vocabulary), **settings)
    torch.manual_seed(0)
    getattr(transformers, _CLASSES.get(network, "AutoModel")).from_config(config).save_pretrained(folder)
