"""For each kind of report, data whose labels and texts are as long as real ones, and a config that trains on it."""

import json
import random

from support.rows import FILLERS, WORDS, make_rows, make_tagged, write_conll, write_csv
from support.tiny import save_tiny_llama, save_tiny_t5

INTENTS = [f"balance_not_updated_after_cheque_or_cash_deposit_{number}" for number in range(77)]
LINK = "https://shop.example/orders/" + "0123456789" * 12


def split(stem, rows, test_rows, header=("text", "label")):
    return {
        "data.train": write_csv(stem.with_suffix(".train.csv"), rows[test_rows:], header),
        "data.test": write_csv(stem.with_suffix(".test.csv"), rows[:test_rows], header),
    }


def two_classes(folder):
    rows = [(f"{text} {LINK}", label) for text, label in make_rows(500)]
    return split(folder / "two", rows, 100)


def many_classes(folder):
    """A pair of words gives each class away."""
    draw, rows = random.Random(0), []
    for number in range(77 * 24):
        words = [FILLERS[number % 7], FILLERS[10 + number % 11], *draw.choices(FILLERS[30:], k=4)]
        rows.append((" ".join(words), INTENTS[number % 77]))
    return split(folder / "many", rows, 77 * 4) | {"train.learning_rate": 0.005}


def multi_label(folder):
    draw, rows = random.Random(0), []
    for _ in range(400):
        numbers = draw.sample(range(4), draw.randint(0, 3))
        words = [*(FILLERS[number] for number in numbers), *draw.choices(FILLERS[30:], k=4)]
        rows.append((" ".join(words), json.dumps([INTENTS[number] for number in numbers])))
    write_csv(folder / "several.csv", rows)
    return {"data.train": str(folder / "several.csv"), "train.learning_rate": 0.005, "train.epochs": 8}


def intent_slot(folder):
    draw, lines = random.Random(0), []
    for number in range(300):
        words = [FILLERS[number % 2], *draw.choices(FILLERS[30:], k=5), FILLERS[10 + number % 3]]
        text = " ".join(words)
        slot = {"start": len(text) - 3, "end": len(text), "label": f"object_location_type_{number % 3}"}
        lines.append(json.dumps({"text": text, "intent": INTENTS[number % 2], "slots": [slot]}))
    (folder / "frames.jsonl").write_text("\n".join(lines))
    return {"task": "intent-slot", "data.train": str(folder / "frames.jsonl"), "train.learning_rate": 0.005}


def ner(folder):
    rows = [
        ([*tokens, LINK], [*(tag.replace("-", "-object_location_type_") for tag in tags), "O"])
        for tokens, tags in make_tagged(300)
    ]
    return {"task": "ner", "data.train": write_conll(folder / "notes.conll", rows), "train.learning_rate": 0.005}


def regress(folder):
    rows = [
        (f"{text} {LINK}", {"negative": 120_000, "positive": 950_000}[label] + 1234.5 * len(text))
        for text, label in make_rows(400)
    ]
    return {"task": "regress", **split(folder / "prices", rows, 80), "train.learning_rate": 0.003}


def instruct(folder):
    rows = [(text, json.dumps({"mood": label})) for text, label in make_rows(160)]
    keys = {"model.name": str(save_tiny_llama(folder / "llama")), "model.max_length": 64}
    return {"task": "instruct", **split(folder / "chats", rows, 20, ("prompt", "completion")), **keys}


def seq2seq(folder):
    draw = random.Random(0)
    middles = sorted({" ".join(word for word in FILLERS[:8] if draw.random() < 0.5) for _ in range(200)})
    draw.shuffle(middles)
    data = split(folder / "typos", [(f"bad {words}", f"good {words}") for words in middles], 20, ("source", "target"))
    model = save_tiny_t5(folder / "t5", WORDS)
    keys = {"model.name": str(model), "model.max_length": 12, "train.epochs": 12}
    return {"task": "seq2seq", **data, **keys}


def causal_lm(folder):
    (folder / "book.txt").write_text("\n".join(text for text, _ in make_rows(4000)))
    size = {"n_layer": 1, "n_head": 2, "n_embd": 32, "block_size": 24, "dropout": 0}
    keys = {
        "model.name": None,
        "model.max_length": None,
        "model.scratch": size,
        "train.epochs": "auto",
        "train.max_steps": 30,
    }
    return {"task": "causal-lm", "data.train": str(folder / "book.txt"), **keys}


def masked_lm(folder):
    lines = [" ".join([word] * length) for word in FILLERS[:20] for length in range(4, 14)]
    (folder / "notes.txt").write_text("\n".join(lines))
    return {"task": "masked-lm", "data.train": str(folder / "notes.txt"), "train.learning_rate": 0.005}


KINDS = {
    kind.__name__: kind
    for kind in (
        two_classes,
        many_classes,
        multi_label,
        intent_slot,
        ner,
        regress,
        instruct,
        seq2seq,
        causal_lm,
        masked_lm,
    )
}
