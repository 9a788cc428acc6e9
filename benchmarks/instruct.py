"""Holds instruct against TRL's SFTTrainer, on ViGGO from sentence to meaning. docs/instruct.md has the figures.

    pip install trl
    python benchmarks/instruct.py --data FOLDER speed      # tokens a second of each, in turns
    python benchmarks/instruct.py --data FOLDER quality    # exact match of each on 300 test rows

FOLDER holds viggo as its authors publish it. textmill runs with no `train` key set, and TRL gets the same rows and the
recipe that textmill chose. The script exits with 1 if textmill misses its aim.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import peft
import torch
import transformers
import trl

from textmill import pipelines
from textmill.config.auto import choose
from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.runtime.environment import Environment
from textmill.steps import base_model
from textmill.steps.train.runner import recipe_of
from textmill.store.entries import Store
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.instruct.model import ChatModel
from textmill.tasks.loading import load_config
from textmill.tasks.model import TrainSetup
from textmill.training.batches import step_batches
from textmill.training.encoding import load_tokenizer
from textmill.training.hardware import best_device, has_bf16
from textmill.training.trainer import Callbacks, Trainer

TEST_ROWS = 300
LEAST_SPEED_RATIO = 1.3
MOST_POINTS_BEHIND = 0.02
_WARM_UP_STEPS = 2
_GENERATED_AT_ONCE = 30


class Work:
    """The rows, the model and the recipe that both contenders get."""

    def __init__(self, data: Path, rows: int | None, scratch: Path) -> None:
        self.source = str(data / "viggo" / "train.csv")
        self.keys = {
            "name": "viggo",
            "task": "instruct",
            "data.validation": str(data / "viggo" / "valid.csv"),
            "data.test": str(data / "viggo" / "test.csv"),
            "data.text": "ref",
            "data.target": "mr",
            "data.max_train_rows": rows,
            "data.max_eval_rows": TEST_ROWS,
        }
        self.scratch = scratch
        self.config = load_config(self.source, self.keys)
        self.data = dataset.prepare(
            self.config, dataset.read(self.config, get_task("instruct"), Targets(), scratch), Targets()
        )
        store = Store.open(str(scratch / "store"))
        base = base_model.pin(self.config.model, store, Environment.from_environment(), scratch)
        self.folder = base_model.fetch(base, store, scratch, weights=True)
        self.card = ModelCard("instruct", base.max_length, options=self.data.targets.options)
        choice = choose(self.config.train, base.size, self.data.sizes["train"], labels=0, lora=True)
        self.recipe = recipe_of(self.config, choice)
        self.encoded = ChatModel.encode(load_tokenizer(self.folder), self.data.splits["train"], self.card, "train")

    def batches(self, steps: int) -> list[Any]:
        """Return the numbers of the rows that textmill trains on in each of its first steps."""
        lengths = self.encoded["length"].to_numpy()
        return list(step_batches(lengths, self.recipe.batch_size, self.recipe.seed, range(steps)))

    def chats(self, split: str) -> list[list[dict[str, str]]]:
        """Return each row's question and answer."""
        return [json.loads(chat) for chat in self.data.splits[split]["answer"].to_pylist()]

    def sft_trainer(self, chats: list[list[dict[str, str]]], **settings: Any) -> trl.SFTTrainer:
        """Return TRL's trainer with the same recipe, and without the gradient checkpointing that would slow it."""
        recipe = self.recipe
        arguments = trl.SFTConfig(
            output_dir=str(self.scratch / "trl"),
            per_device_train_batch_size=recipe.batch_size,
            learning_rate=recipe.learning_rate,
            warmup_steps=recipe.warmup,
            weight_decay=recipe.weight_decay,
            max_grad_norm=recipe.max_grad_norm,
            seed=recipe.seed,
            bf16=has_bf16(best_device()),
            use_cpu=best_device().type == "cpu",
            gradient_checkpointing=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            logging_steps=50,
            **settings,
        )
        transformers.set_seed(recipe.seed)
        return trl.SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32),
            arguments,
            train_dataset=datasets.Dataset.from_list([{"prompt": chat[:1], "completion": chat[1:]} for chat in chats]),
            processing_class=transformers.AutoTokenizer.from_pretrained(self.folder),
            peft_config=peft.LoraConfig(
                r=recipe.lora.rank, lora_alpha=recipe.lora.alpha, target_modules="all-linear", task_type="CAUSAL_LM"
            ),
        )


class StepClock(Callbacks, transformers.TrainerCallback):
    """Notes when each step of either trainer ends."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step(self, step: int) -> None:
        self.ends.append(time.perf_counter())

    def on_step_end(self, *given: Any, **named: Any) -> None:
        self.ends.append(time.perf_counter())

    def on_log(self, *given: Any, **named: Any) -> None:
        """Take the call of either trainer."""

    def speed(self, tokens: list[int]) -> float:
        """Return the tokens a second after the first steps, given those of each step."""
        return sum(tokens[_WARM_UP_STEPS:]) / (self.ends[-1] - self.ends[_WARM_UP_STEPS - 1])


def speed_of_textmill(work: Work, steps: int) -> float:
    """Return the tokens a second of the first steps of an epoch."""
    tokenizer = load_tokenizer(work.folder)
    rows = work.encoded
    learner = ChatModel.load(work.folder, tokenizer, work.card, TrainSetup(rows, work.config))
    lengths = rows["length"].to_numpy()
    batches = work.batches(steps)
    clock = StepClock()
    Trainer(learner, work.recipe, rows, rows, lambda outputs: {}, clock).train(batches=batches)
    return clock.speed([int(lengths[batch].sum()) for batch in batches])


def speed_of_trl(work: Work, steps: int, **settings: Any) -> float:
    """Return the same for TRL. Its tokens are those of the rows too, without the padding."""
    trainer = work.sft_trainer(work.chats("train"), max_steps=steps, **settings)
    tokens = []
    clock = StepClock()
    trainer.add_callback(clock)
    training_step = trainer.training_step

    def counting(model: Any, inputs: dict[str, torch.Tensor], *more: Any) -> torch.Tensor:
        mask = inputs.get("attention_mask")
        tokens.append(inputs["input_ids"].numel() if mask is None else int(mask.sum()))
        return training_step(model, inputs, *more)

    trainer.training_step = counting
    trainer.train()
    return clock.speed(tokens)


def compare_speed(work: Work, steps: int, rounds: int) -> bool:
    """Print each contender's tokens a second, and return whether textmill has its lead over TRL's own batches."""
    contenders = {
        "textmill": lambda: speed_of_textmill(work, steps),
        "TRL": lambda: speed_of_trl(work, steps),
        "TRL, batched by length": lambda: speed_of_trl(work, steps, train_sampling_strategy="group_by_length"),
    }
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            speeds[name].append(measure())
    ratios = {name: statistics.median(np.divide(speeds["textmill"], found)) for name, found in speeds.items()}
    for name, found in speeds.items():
        print(f"{name}: {', '.join(f'{speed:,.0f}' for speed in found)} tokens/s; textmill is {ratios[name]:.2f}×")
    return ratios["TRL"] >= LEAST_SPEED_RATIO


def exact_match_of_textmill(work: Work) -> float:
    """Run the whole DAG, and return its test score."""
    result = pipelines.run(work.source, work.keys)
    print(f"textmill: {result.recipe}; {result.metrics}", result.reason, *result.concerns, sep="\n  ", flush=True)
    return result.metrics["exact_match"]


def exact_match_of_trl(work: Work) -> float:
    """Train with TRL, and return the share of test rows that transformers' own greedy search gets right."""
    steps = work.recipe.total_steps(work.data.sizes["train"])
    trainer = work.sft_trainer(work.chats("train"), max_steps=steps)
    # The same batches in the same order, or their luck would move the score by more than is to be measured.
    batches = [batch.tolist() for batch in work.batches(steps)]
    loader = torch.utils.data.DataLoader(trainer.train_dataset, batch_sampler=batches, collate_fn=trainer.data_collator)
    trainer.get_train_dataloader = lambda: loader
    trainer.train()
    model = trainer.model.merge_and_unload().eval()
    tokenizer = trainer.processing_class
    tokenizer.padding_side = "left"
    chats = sorted(work.chats("test"), key=lambda chat: len(chat[1]["content"]))
    right = 0
    for start in range(0, len(chats), _GENERATED_AT_ONCE):
        some = chats[start : start + _GENERATED_AT_ONCE]
        prompts = tokenizer.apply_chat_template(
            [chat[:1] for chat in some], add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(model.device)
        limit = work.card.options["max_new_tokens"]
        generated = model.generate(**prompts, do_sample=False, max_new_tokens=limit, use_cache=True)
        outputs = tokenizer.batch_decode(generated[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True)
        right += sum(output.split() == chat[1]["content"].split() for output, chat in zip(outputs, some, strict=True))
    return right / len(chats)


def compare_quality(work: Work, only: str | None) -> bool:
    """Print each contender's exact match, and return whether textmill is at most two points behind."""
    scores = {}
    for name, measure in {"textmill": exact_match_of_textmill, "trl": exact_match_of_trl}.items():
        if only in (None, name):
            started = time.monotonic()
            scores[name] = measure(work)
            print(f"{name}: exact match {scores[name]:.4f}, in {time.monotonic() - started:,.0f} s", flush=True)
    return bool(only) or scores["textmill"] >= scores["trl"] - MOST_POINTS_BEHIND


def main() -> None:
    """Run the comparison that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "quality"])
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--rows", type=int, help="train on a sample of this many rows; default: all")
    parser.add_argument("--only", choices=["textmill", "trl"], help="for quality: train one, and compare nothing")
    parser.add_argument("--steps", type=int, default=12, help="for speed: the steps of each turn")
    parser.add_argument("--rounds", type=int, default=3, help="for speed: the turns of each contender")
    arguments = parser.parse_args()
    for variable in ("TEXTMILL_STORE", "MLFLOW_TRACKING_URI", "TEXTMILL_WEBHOOK_URL"):
        os.environ.pop(variable, None)  # the run must stay in its temporary home
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEXTMILL_HOME"] = str(Path(folder, "home"))
        work = Work(arguments.data.absolute(), arguments.rows, Path(folder))
        if arguments.what == "speed":
            is_reached = compare_speed(work, arguments.steps, arguments.rounds)
        else:
            is_reached = compare_quality(work, arguments.only)
    sys.exit(0 if is_reached else 1)


if __name__ == "__main__":
    main()
