"""A registered model that marks entities. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import pandas as pd

from textmill.tasks.arrays import padded_tokens
from textmill.tasks.ner.windows import Window, cut_into_windows, tag_window
from textmill.tasks.serving import ServedModel, frame_of, input_texts
from textmill.tasks.tagging.tags import TaggedWord, join_words, named_spans


class EntityFinder(ServedModel):
    """A registered model that finds the entities of each text, however long."""

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each text's `entities`, whose `start` and `end` count the characters of the text as given."""
        column = input_texts(model_input)
        texts = column.tolist()
        by_text = list(cut_into_windows(self.tokenizer, texts, self.card["max_length"])) if texts else []
        tagged = iter(self._tag([window for windows in by_text for window in windows]))
        entities = []
        for text, windows in zip(texts, by_text, strict=True):
            found = join_words([word for _ in windows for word in next(tagged)])
            entities.append(named_spans(text, found, self.card["labels"]))
        return frame_of({"entities": entities}, column.index)

    def _tag(self, windows: list[Window]) -> list[list[TaggedWord]]:
        """Return the words of each window, with their tags."""
        tagged: list[list[TaggedWord]] = [[] for _ in windows]
        options = self.card["options"]
        decoding = (options.get("outside_penalty", 0), options.get("tags_of_outputs"))
        with_words = [number for number, window in enumerate(windows) if window["word_tokens"]]
        for batch in self.by_length([windows[number]["input_ids"] for number in with_words]):
            numbers = [with_words[place] for place in batch]
            tokens = {"input_ids": [windows[number]["input_ids"] for number in numbers]}
            logits = self.network(padded_tokens(tokens, self.tokenizer))["logits"]
            for number, own in zip(numbers, logits, strict=True):
                window = windows[number]
                places = (window["word_starts"], window["word_ends"], window["is_first"])
                tagged[number] = tag_window(own[window["word_tokens"]], *places, *decoding)
        return tagged
