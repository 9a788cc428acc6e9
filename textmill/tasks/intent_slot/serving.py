"""A registered intent and slot model. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import mlflow
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from textmill.tasks.arrays import log_softmax
from textmill.tasks.intent_slot.features import Features, parse_features
from textmill.tasks.intent_slot.utterances import Encoded, UtteranceEncoder, model_inputs
from textmill.tasks.serving import ServedModel, frame_of, input_texts, optional_column
from textmill.tasks.tagging.tags import best_spans, named_spans
from textmill.tasks.tagging.words import token_spans


class IntentSlotParser(ServedModel):
    """A registered model that finds the intent and the slots of each text."""

    def load_context(self, context: Any) -> None:
        super().load_context(context)
        self.encoder = UtteranceEncoder(self.tokenizer, self.card["max_length"], self.card["options"])

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each text's `intent` with its `score`, its `slots`, and how many characters were cut off."""
        column = input_texts(model_input)
        texts = column.tolist()
        contexts = optional_column(model_input, "context", len(texts))
        cells = optional_column(model_input, "features", len(texts))
        features = [_checked_features(cell, texts[row], row) for row, cell in enumerate(cells)]
        predictions: dict[int, dict[str, Any]] = {}
        for rows in self.by_length(texts):
            encoded = [self.encoder.encode(texts[row], contexts[row], features[row]) for row in rows]
            outputs = self.network(model_inputs(encoded, self.tokenizer))
            for place, row in enumerate(rows):
                logits = outputs["intent_logits"][place], outputs["slot_logits"][place]
                predictions[row] = self._prediction(texts[row], encoded[place], *logits)
        fields = ("intent", "score", "slots", "characters_cut")
        columns = {name: [predictions[row][name] for row in range(len(texts))] for name in fields}
        return frame_of(columns, column.index)

    def _prediction(
        self, text: str, row: Encoded, intent_logits: NDArray[Any], slot_logits: NDArray[Any]
    ) -> dict[str, Any]:
        """Return the fields of one row's prediction."""
        score = np.exp(log_softmax(intent_logits).max())
        found = best_spans(log_softmax(slot_logits), row["word_starts"], row["word_ends"])
        slots = named_spans(text, found, self.card["options"]["slots"])
        label = self.card["labels"][intent_logits.argmax()]
        cut = len(text.rstrip()) - max(row["word_ends"], default=0) if row["truncated"] else 0
        return {"intent": label, "score": float(score), "slots": slots, "characters_cut": cut}


def _checked_features(cell: str, text: str, row: int) -> Features:
    """Return the features in a cell. Refuse the input if they can't be read or don't fit the text."""
    try:
        features = parse_features(cell)
        if features and max(features) >= len(token_spans(text)):
            raise ValueError("a tokenIdx is past the last token.\nCount from 0, splitting the text at white space.")
    except ValueError as error:
        raise mlflow.MlflowException.invalid_parameter_value(f"Row {row + 1}: {error}") from None
    return features
