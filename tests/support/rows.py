"""Made-up labelled rows that a tiny model learns in a few dozen steps."""

import csv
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
