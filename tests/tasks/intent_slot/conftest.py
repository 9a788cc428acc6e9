import dataclasses
import itertools
import json
import random

import pytest
import torch

from support.tiny import recipe_of, save_tiny_model
from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.evaluation.metrics import score
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.model import TrainSetup
from textmill.training.encoding import load_tokenizer
from textmill.training.trainer import Trainer

TASK = get_task("intent-slot")
WORDS = ["play", "visit", "find", "jazz", "rock", "oslo", "new", "york", "now", "please", "?", "'", "s", "##s"]


class Bench:
    """Takes rows through the task's own reader, encoder and learner, without a store or MLflow."""

    def __init__(self, folder, model):
        self.folder, self.model = folder, model

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        path.write_text(text, encoding="utf-8")
        return str(path)

    def read(self, source, train=None, **data):
        self.config = TASK.config(
            name="t", data={"train": str(source), **data}, train={"precision": "fp32", **(train or {})}
        )
        return dataset.read(self.config, TASK, Targets(), self.folder)

    def load(self, rows, test=None, max_length=32, train=None, **data):
        """Every row trains, in the order given. `test` rows, or else the same ones, validate."""
        parsed = self.read(
            self.write("train.jsonl", rows), train, test=self.write("test.jsonl", test or rows), **data
        ).parsed
        self.splits = {split: found.sort_by("source_row") for split, found in parsed.rows.items()}
        self.targets, self.warnings = TASK.targets(self.config, parsed, self.splits, Targets())
        self.card = ModelCard("intent-slot", max_length, self.targets.labels, options=self.targets.options)
        tokenizer = load_tokenizer(self.model)
        self.rows, self.test_rows = (
            TASK.model_class().encode(tokenizer, self.splits[split], self.card, split) for split in ("train", "test")
        )
        torch.manual_seed(1)
        self.learner = TASK.model_class().load(self.model, tokenizer, self.card, TrainSetup(self.rows, self.config))
        return self

    def statistics(self, outputs):
        return TASK.statistics(outputs, self.splits["test"], self.card, self.targets)

    def scores(self, outputs):
        return score(TASK.metrics(self.targets).all, self.statistics(outputs))

    def trainer(self, **recipe):
        recipe = dataclasses.replace(recipe_of(self.config), **recipe)
        return Trainer(self.learner, recipe, self.rows, self.test_rows, self.scores)

    @staticmethod
    def row(intent, marked, **more):
        """`play [genre jazz]` as a row with character spans."""
        text, slots = "", []
        for number, part in enumerate(marked.replace("]", "[").split("[")):
            name, _, words = part.partition(" ") if number % 2 else ("", "", part)
            if name:
                slots.append({"start": len(text), "end": len(text) + len(words), "label": name})
            text += words
        return {"text": text, "intent": intent, "slots": slots, **more}

    @classmethod
    def names(cls, count):
        """Rows whose name is unknown to the tokenizer, so only a dictionary tells its kind. Also that dictionary."""
        chance, rows, gazetteer = random.Random(0), [], "phrase,feature\n"
        for letters in itertools.islice(itertools.product("bcdfghjklm", repeat=3), count):
            name, (intent, slot) = "".join(letters), chance.choice([("travel", "city"), ("music", "band")])
            before, after = chance.choice(["find", "please find"]), chance.choice(["", "?", " now"])
            rows.append(cls.row(intent, f"{before} [{slot} {name}]{after}"))
            gazetteer += f"{name.upper()},is_{slot}\n"
        return rows, gazetteer


@pytest.fixture(scope="session")
def slot_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("slots") / "model", WORDS)


@pytest.fixture
def bench(tmp_path, slot_model):
    return Bench(tmp_path, slot_model)
