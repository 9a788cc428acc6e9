"""What the registered classifiers share. Its source is copied into each."""

from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification

from textmill.tasks.served import ServedModel, by_length, input_texts


class ServedClassifier(ServedModel):
    def load_weights(self, folder: Path, **options: Any) -> Any:
        return AutoModelForSequenceClassification.from_pretrained(folder, **options)

    def logits(self, frame: pd.DataFrame) -> tuple[pd.Index, torch.Tensor]:
        """The index of the input's rows, and their logits after the temperature."""
        texts = input_texts(frame)
        rows = texts.tolist()
        if self.card["options"].get("text_pair"):
            rows = list(zip(rows, second_texts(frame, len(rows)), strict=True))
        logits = torch.zeros(len(rows), len(self.card["labels"]), dtype=torch.float64)
        for chosen in by_length([row if isinstance(row, str) else "".join(row) for row in rows]):
            inputs = self.tokenizer(
                [rows[row] for row in chosen],
                truncation=True,
                max_length=self.card["max_length"],
                padding=True,
                return_tensors="pt",
            )
            with torch.no_grad():
                logits[chosen] = self.model(**inputs.to(self.model.device)).logits.cpu().double()
        return texts.index, logits / self.card["temperature"]


def second_texts(frame: pd.DataFrame, count: int) -> list[str]:
    pairs = frame["text_pair"].explode() if "text_pair" in frame else None
    if pairs is None or len(pairs) != count or pairs.isna().any():
        raise mlflow.MlflowException.invalid_parameter_value(
            "This model reads pairs of texts, and the second is missing. Give every row a `text` and a `text_pair`, "
            "as columns of a frame or of the file that `textmill predict --file` reads."
        )
    return [str(text) for text in pairs]
