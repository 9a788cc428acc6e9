"""A registered intent and slot model. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import mlflow
import pandas as pd
import torch

from textmill.tasks.intent_slot.features import Features, parse_features
from textmill.tasks.intent_slot.joint import Encoded, JointModel, UtteranceEncoder, model_inputs
from textmill.tasks.serving import ServedModel, by_length, input_texts, optional_column
from textmill.tasks.tagging.tags import best_spans, named_spans
from textmill.tasks.tagging.words import token_spans


class IntentSlotParser(ServedModel):
    """A registered model that finds the intent and the slots of each text."""

    model_class = JointModel

    def load_context(self, context: Any) -> None:
        super().load_context(context)
        self.encoder = UtteranceEncoder(self.tokenizer, self.card["max_length"], self.card["options"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return each text's `intent` with its `score`, its `slots`, and how many characters were cut off."""
        column = input_texts(model_input)
        texts = column.tolist()
        contexts = optional_column(model_input, "context", len(texts))
        cells = optional_column(model_input, "features", len(texts))
        features = [_checked_features(cell, texts[row], row) for row, cell in enumerate(cells)]
        predictions: dict[int, dict[str, Any]] = {}
        for rows in by_length(texts):
            encoded = [self.encoder.encode(texts[row], contexts[row], features[row]) for row in rows]
            inputs = model_inputs(encoded, self.tokenizer.pad_token_id)
            with torch.inference_mode():
                outputs = self.model(**{name: tensor.to(self.model.device) for name, tensor in inputs.items()})
            for place, row in enumerate(rows):
                intent_logits = outputs["intent_logits"][place].cpu()
                slot_logits = outputs["slot_logits"][place].cpu()
                predictions[row] = self._prediction(texts[row], encoded[place], intent_logits, slot_logits)
        ordered = [predictions[row] for row in range(len(texts))]
        return pd.DataFrame(ordered, columns=["intent", "score", "slots", "characters_cut"], index=column.index)

    def _prediction(
        self, text: str, row: Encoded, intent_logits: torch.Tensor, slot_logits: torch.Tensor
    ) -> dict[str, Any]:
        """Return the fields of one row's prediction."""
        score, intent = intent_logits.softmax(dim=-1).max(dim=-1)
        found = best_spans(slot_logits.log_softmax(dim=-1).numpy(), row["word_starts"], row["word_ends"])
        slots = named_spans(text, found, self.card["options"]["slots"])
        label = self.card["labels"][int(intent)]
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
