"""What a joint model has to be compared with for its score to mean something."""

from collections import Counter
from collections.abc import Callable

import pyarrow as pa

from textmill.data.spec import Targets
from textmill.data.splits import sample, value_counts
from textmill.evaluation.metrics import Arrays
from textmill.tasks.intent_slot.cells import Slot
from textmill.tasks.intent_slot.metrics import MAJORITY, compared
from textmill.tasks.intent_slot.rows import slots_of
from textmill.tasks.intent_slot.words import Phrases, phrase_key

# They keep the baseline to seconds on any data.
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 1_000_000


def baselines(train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]) -> dict[str, Arrays]:
    counts = value_counts(train["label"])
    commonest = max(sorted(counts), key=counts.__getitem__)
    rows, texts = sample(train, _MOST_ROWS, "label"), test["text"].to_pylist()
    return {
        MAJORITY: compared([commonest] * len(test), [[]] * len(test), test, targets),
        "lookup baseline": compared(_intents(rows, texts, len(counts)), _slots(rows, texts), test, targets),
    }


def _intents(train: pa.Table, texts: list[str], classes: int) -> list[str]:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline

    words = CountVectorizer(token_pattern=r"\w+|\S", max_features=_MOST_WEIGHTS // classes)
    model = make_pipeline(words, MultinomialNB(alpha=0.1)).fit(train["text"].to_pylist(), train["label"].to_pylist())
    return [str(label) for label in model.predict(texts)]


def _slots(train: pa.Table, texts: list[str]) -> list[list[Slot]]:
    """The longest phrases that were a slot in most of their training rows, under their commonest name."""
    seen = train["text"].to_pylist()
    names: dict[str, Counter[str]] = {}
    for text, slots in zip(seen, slots_of(train), strict=True):
        for start, end, name in slots:
            names.setdefault(phrase_key(text[start:end]), Counter())[name] += 1
    candidates = Phrases(names)
    occurrences = Counter(key for text in seen for _, _, key in candidates.find(text))
    phrases = Phrases(key for key, found in names.items() if 2 * found.total() > occurrences[key])

    def looked_up(text: str) -> list[Slot]:
        slots: list[Slot] = []
        for start, end, key in phrases.find(text):
            if not slots or slots[-1].end <= start:
                slots.append(Slot(start, end, names[key].most_common(1)[0][0]))
        return slots

    return [looked_up(text) for text in texts]
