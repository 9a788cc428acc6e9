"""The training loops that are timed. Each runs in a process of its own, and works only when it is given a turn."""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, AutoTokenizer, GPT2Config, GPT2LMHeadModel

from benchmarks.speed.works import Work
from textmill.data.spill import load_rows
from textmill.tasks.causal_lm.model import CausalLanguageModel
from textmill.tasks.causal_lm.windows import WindowSampler, token_array
from textmill.tasks.classify.model import Classifier
from textmill.training.batches import Rows
from textmill.training.hardware import best_device, choose_precision, to_device
from textmill.training.recipe import Recipe
from textmill.training.scoring import score_rows
from textmill.training.trainer import Trainer

_ENDLESS = 100_000


@dataclass(frozen=True)
class Setup:
    """What a contender works on, and its connection to the process that gives it turns."""

    work: Work
    model: str
    folder: Path
    driver: Connection | None

    @property
    def rows(self) -> pa.Table:
        return load_rows(self.folder / "rows.arrow")

    def classifier(self, attention: str = "sdpa") -> Any:
        return AutoModelForSequenceClassification.from_pretrained(self.model, attn_implementation=attention)

    def turns(self) -> Iterator[list[Rows]]:
        """Yield the batches of each turn. The time until the next is asked for is reported, with the peak memory."""
        self.driver.send("ready")
        while batches := self.driver.recv():
            start = _now()
            yield batches
            self.driver.send((_now() - start, _peak_memory()))
        sys.exit()

    def batches(self) -> Iterator[Rows]:
        return (batch for turn in self.turns() for batch in turn)


def _now() -> float:
    if best_device().type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def _peak_memory() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts at the parent's.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


@dataclass(frozen=True)
class Loader:
    """Stands in for the stock Trainer's DataLoader."""

    items: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.items

    def __len__(self) -> int:
        return _ENDLESS


def _stock(setup: Setup, *, tuned: bool, compiled: bool = False, attention: str = "sdpa") -> None:
    """Train or score with transformers' Trainer: as it comes, or `tuned` for speed."""
    work = setup.work
    tokenizer = AutoTokenizer.from_pretrained(setup.model)
    device = best_device()
    rows = setup.rows
    rows = rows.select([name for name in ("input_ids", "token_type_ids", "labels") if name in rows.column_names])
    precision = choose_precision("auto", device) if tuned else "fp32"
    # Kernels for 16 bits are planned or compiled for each shape, so there a little more padding pays.
    multiple = None if precision == "fp32" else 8
    padding = ("longest", None, multiple) if tuned else ("max_length", work.max_length)
    collate = transformers.DataCollatorWithPadding(tokenizer, *padding)
    arguments = transformers.TrainingArguments(
        output_dir=str(setup.folder / "stock"),
        max_steps=_ENDLESS,
        per_device_eval_batch_size=work.batch_size,
        weight_decay=0.01,
        use_cpu=device.type == "cpu",
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        tf32=(precision == "bf16" and device.type == "cuda") or None,
        optim="adamw_torch_fused",
        torch_compile=compiled and work.kind == "train",
        logging_nan_inf_filter=not tuned,
        logging_strategy="no",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(setup.classifier(attention), arguments, data_collator=collate)
    if work.kind == "score":
        if compiled:  # the Trainer's own switch holds only for its first `predict`
            trainer.model.compile()
        for turn in setup.turns():
            trainer.predict(rows.take(np.concatenate(turn)).to_pylist())

    def collated(batch: Rows) -> dict[str, torch.Tensor]:
        tensors = collate(rows.take(batch).to_pylist())
        return {name: to_device(tensor, device) for name, tensor in tensors.items()}

    trainer.get_train_dataloader = lambda: Loader(map(collated, setup.batches()))
    trainer.train()


def plain_recipe(batch_size: int) -> Recipe:
    """Return a recipe with the stock Trainer's optimizer, no end and no evaluation."""
    schedule = {"epochs": 1, "max_steps": _ENDLESS, "warmup": 0, "decay": "linear", "floor": 0, "eval_steps": _ENDLESS}
    adamw = {"learning_rate": 5e-5, "weight_decay": 0.01, "betas": (0.9, 0.999), "max_grad_norm": 1.0}
    defaults = {"micro_batch_size": None, "precision": "auto", "fast": True, "seed": 0, "freeze_backbone": False}
    return Recipe(batch_size=batch_size, **schedule, **adamw, **defaults)


def trainer_for(setup: Setup) -> Trainer:
    """Return textmill's trainer for the work."""
    work = setup.work
    rows = setup.rows
    if work.kind == "characters":
        tokens = token_array(rows)
        model = GPT2LMHeadModel(GPT2Config.from_pretrained(setup.model))
        learner = CausalLanguageModel(model, None, WindowSampler(tokens, work.batch_size, work.max_length))
    else:
        learner = Classifier(setup.classifier(), AutoTokenizer.from_pretrained(setup.model))
    return Trainer(learner, plain_recipe(work.batch_size), rows, rows, lambda outputs: {})


def _textmill(setup: Setup) -> None:
    trainer = trainer_for(setup)
    rows = setup.rows
    print(f"  textmill's path: {trainer.forward.name}", flush=True)
    if setup.work.kind == "score":
        for turn in setup.turns():
            score_rows(trainer.forward, rows.take(np.concatenate(turn)), trainer.precision)
    trainer.train(batches=setup.batches())


def _plain_loop(setup: Setup) -> None:
    """Train the character GPT as nanoGPT does."""
    device = best_device()
    block = setup.work.max_length
    model = GPT2LMHeadModel(GPT2Config.from_pretrained(setup.model)).to(device).train()
    tokens = torch.tensor(setup.rows["input_ids"].combine_chunks().values.to_numpy(), dtype=torch.int64)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for batch in setup.batches():
        starts = torch.randint(len(tokens) - block, (len(batch), 1))
        windows = tokens[starts + torch.arange(block + 1)].to(device)
        logits = model(input_ids=windows[:, :-1], use_cache=False).logits
        functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


PADDED = "(a) padded"
TUNED = "(b) tuned"
COMPILED = "(b) tuned, compiled"
PLAIN = "plain loop"
OURS = "(c) textmill"
EAGER = "(b) tuned, no SDPA"
"""With dropout, SDPA on a CPU works in fp32, so plain attention may be faster in bf16."""
_CONTENDERS: dict[str, Callable[[Setup], None]] = {
    PADDED: lambda setup: _stock(setup, tuned=False),
    TUNED: lambda setup: _stock(setup, tuned=True),
    COMPILED: lambda setup: _stock(setup, tuned=True, compiled=True),
    EAGER: lambda setup: _stock(setup, tuned=True, attention="eager"),
    PLAIN: _plain_loop,
    OURS: _textmill,
}
BY_KIND = {
    "train": [PADDED, TUNED, EAGER, COMPILED, OURS],
    "score": [TUNED, COMPILED, OURS],
    "characters": [PLAIN, OURS],
}


def contend(name: str, setup: Setup) -> None:
    """Run the contender of this name until it gets no more turns."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    _CONTENDERS[name](setup)
