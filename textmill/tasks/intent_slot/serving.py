"""A registered intent and slot model. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import mlflow
import pandas as pd
import torch

from textmill.tasks.intent_slot.inputs import Encoded, UtteranceEncoder, model_inputs
from textmill.tasks.intent_slot.joint import JointModel
from textmill.tasks.intent_slot.tagging import best_slots
from textmill.tasks.intent_slot.words import Features, parse_features, token_spans
from textmill.tasks.serving import ServedModel, by_length, input_texts


class IntentSlotParser(ServedModel):
    model_class = JointModel

    def load_context(self, context: Any) -> None:
        super().load_context(context)
        self.encoder = UtteranceEncoder(self.tokenizer, self.card["max_length"], self.card["options"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        column = input_texts(model_input)
        texts = column.tolist()
        contexts, cells = (_optional_column(model_input, name, len(texts)) for name in ("context", "features"))
        features = [_checked_features(cell, texts[row], row) for row, cell in enumerate(cells)]
        frames: dict[int, dict[str, Any]] = {}
        for rows in by_length(texts):
            encoded = [self.encoder.encode(texts[row], contexts[row], features[row]) for row in rows]
            inputs = model_inputs(encoded, self.tokenizer.pad_token_id)
            with torch.inference_mode():
                outputs = self.model(**{name: tensor.to(self.model.device) for name, tensor in inputs.items()})
            for place, row in enumerate(rows):
                logits = (outputs[name][place].cpu() for name in ("intent_logits", "slot_logits"))
                frames[row] = self._frame(texts[row], encoded[place], *logits)
        ordered = [frames[row] for row in range(len(texts))]
        return pd.DataFrame(ordered, columns=["intent", "score", "slots", "characters_cut"], index=column.index)

    def _frame(self, text: str, row: Encoded, intent_logits: torch.Tensor, slot_logits: torch.Tensor) -> dict[str, Any]:
        score, intent = intent_logits.softmax(dim=-1).max(dim=-1)
        names = self.card["options"]["slots"]
        found = best_slots(slot_logits.log_softmax(dim=-1).numpy(), row["word_starts"], row["word_ends"])
        slots = [
            {"label": names[slot], "start": start, "end": end, "text": text[start:end], "score": certainty}
            for start, end, slot, certainty in found
        ]
        label = self.card["labels"][int(intent)]
        cut = len(text.rstrip()) - max(row["word_ends"], default=0) if row["truncated"] else 0
        return {"intent": label, "score": float(score), "slots": slots, "characters_cut": cut}


def _optional_column(frame: pd.DataFrame, name: str, rows: int) -> list[str]:
    cells: list[str] = frame[name].explode().fillna("").astype(str).tolist() if name in frame else [""] * rows
    if len(cells) != rows:
        raise mlflow.MlflowException.invalid_parameter_value(f"Give one `{name}` string for each text, or none.")
    return cells


def _checked_features(cell: str, text: str, row: int) -> Features:
    try:
        features = parse_features(cell)
        if features and max(features) >= len(token_spans(text)):
            raise ValueError("a tokenIdx is past the last token.\nCount from 0, splitting the text at white space.")
    except ValueError as error:
        raise mlflow.MlflowException.invalid_parameter_value(f"Row {row + 1}: {error}") from None
    return features
