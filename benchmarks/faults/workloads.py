"""What the campaign trains: tiny real models with dropout on, for more than one epoch."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

from support.rows import WORDS, make_rows, write_csv
from support.tiny import save_tiny_llama, save_tiny_model
from textmill import tasks

MODEL = "reviews"
STEPS = 18


@dataclass(frozen=True)
class Workload:
    """A config to train, and what the campaign has to know of it."""

    name: str
    file: str
    overrides: dict[str, Any] = field(default_factory=dict, compare=False)
    after: "Workload | None" = None
    """The run whose store and registry it starts from."""
    processes: int = 1
    hasty: bool = True
    """Whether its job draws few resamples and renders no plots, which would take half of its time."""

    def varied(self, name: str, overrides: dict[str, Any], **more: Any) -> "Workload":
        """Return a copy with another name and more overrides."""
        return replace(self, name=name, overrides=self.overrides | overrides, **more)


TASKS = [Workload(task, f"{task}.yaml") for task in tasks.TASKS]
FIRST = TASKS[0]
WINNER = FIRST.varied("winner", {"train.seed": 1}, after=FIRST)
LOSER = FIRST.varied("loser", {"train.learning_rate": 1e-7, "gate.enabled": True}, after=FIRST)
RIVALS = [FIRST, *(FIRST.varied(f"rival {seed}", {"train.seed": seed}) for seed in (2, 3, 4))]

# Processes that are not forked are watched from outside. They need time to be hit, and their last step has to be
# their best, so that the registered weights are the final ones.
LONG = TASKS[2].varied(
    "long", {"train.max_steps": 120, "train.eval_steps": 15, "train.learning_rate": 0.002}, hasty=False
)
DDP = LONG.varied("ddp", {"train.max_steps": 60}, processes=2)


def write_inputs(folder: Path) -> None:
    """Write the data, the tiny models and one config for each task to `folder`."""
    rows = make_rows(120)
    bert = save_tiny_model(folder / "bert", hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)
    write_csv(folder / "labels.csv", rows)
    write_csv(folder / "pairs.csv", [(text, text.split()[0]) for text, _ in rows], ("source", "target"))
    write_csv(folder / "lengths.csv", [(text, len(text)) for text, _ in rows])
    (folder / "lines.txt").write_text("".join(f"{text}\n" for text, _ in rows))
    (folder / "slots.jsonl").write_text("".join(f"{json.dumps(_utterance(*row))}\n" for row in rows))

    encoder = {"name": str(bert), "max_length": 16}
    gpt = {"n_layer": 1, "n_head": 2, "n_embd": 16, "block_size": 16, "dropout": 0.1}
    inputs = {
        "classify": ("labels.csv", encoder | {"freeze_backbone": 1}),
        "seq2seq": ("pairs.csv", {"name": str(_t5(folder / "t5")), "max_length": 12}),
        "causal-lm": ("lines.txt", {"scratch": gpt}),
        "masked-lm": ("lines.txt", encoder),
        "intent-slot": ("slots.jsonl", encoder),
        "ner": ("slots.jsonl", encoder),
        "regress": ("lengths.csv", encoder),
        "instruct": ("pairs.csv", {"name": str(save_tiny_llama(folder / "llama")), "lora": {"dropout": 0.1}}),
    }
    for task, (data, model) in inputs.items():
        config = {
            "name": MODEL,
            "task": task,
            "data": {"train": data},
            "model": model,
            "train": {
                "max_steps": STEPS,
                "eval_steps": 5,
                "batch_size": 16,
                "learning_rate": 0.01,
                "precision": "fp32",
            },
            "select": {"metric": "loss"},
            "gate": {"enabled": False},
        }
        (folder / f"{task}.yaml").write_text(json.dumps(config))


def _utterance(text: str, intent: str) -> dict[str, Any]:
    return {"text": text, "intent": intent, "slots": [{"start": 0, "end": text.index(" "), "label": "first"}]}


def _t5(folder: Path) -> Path:
    vocab = [(token, -1.0) for token in ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS)]]
    T5Tokenizer(vocab=vocab, extra_ids=0).save_pretrained(folder)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.1}
    torch.manual_seed(0)
    config = T5Config(vocab_size=len(vocab), decoder_start_token_id=0, **sizes)
    T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder
