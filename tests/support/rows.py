"""Made-up labelled rows that a tiny model learns in a few dozen steps."""

import csv
import json
import random

CUES = {
    "negative": ["bad", "awful", "dull", "broken"],
    "positive": ["good", "great", "lovely", "solid"],
    "neutral": ["fine", "plain", "usual", "average"],
}
FILLERS = [f"w{number}" for number in range(60)]
WORDS = FILLERS + [cue for cues in CUES.values() for cue in cues]


def make_rows(count, labels=("negative", "positive"), seed=0):
    """(text, label) pairs. One word of each text gives its label away."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        label = labels[number % len(labels)]
        words = [*draw.choices(FILLERS, k=draw.randint(3, 9)), draw.choice(CUES[label])]
        draw.shuffle(words)
        rows.append((" ".join(words), label))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return str(path)


def make_tagged(count, seed=0):
    """(tokens, tags) pairs. A positive word is `praise` and a negative one `blame`, each with any w0 after it."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        pairs = [(word, "O") for word in draw.choices(FILLERS[1:], k=draw.randint(3, 11))]
        for name, label in draw.sample([("praise", "positive"), ("blame", "negative")], draw.randint(0, 2)):
            place = draw.choice([place for place, (_, tag) in enumerate(pairs) if tag == "O"] + [len(pairs)])
            pairs[place:place] = [(draw.choice(CUES[label]), f"B-{name}"), *[("w0", f"I-{name}")] * draw.randint(0, 1)]
        rows.append(tuple(map(list, zip(*pairs, strict=True))))
    return rows


def write_conll(path, rows):
    sentences = ("".join(f"{token}\t{tag}\n" for token, tag in zip(*row, strict=True)) for row in rows)
    path.write_text("\n".join(sentences), encoding="utf-8")
    return str(path)


def write_jsonl(path, records):
    path.write_text("\n".join(map(json.dumps, records)), encoding="utf-8")
    return str(path)


def chat(*turns, system=None):
    """Messages in which the user and the assistant take turns."""
    messages = [{"role": ("user", "assistant")[number % 2], "content": turn} for number, turn in enumerate(turns)]
    return [{"role": "system", "content": system}, *messages] if system else messages
