"""A registered classifier. MLflow stores this code in the model, where it runs without textmill."""

from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification

from textmill.tasks.served import ServedModel, by_length, input_texts


class TextClassifier(ServedModel):
    def load_weights(self, folder: Path, **options: Any) -> Any:
        return AutoModelForSequenceClassification.from_pretrained(folder, **options)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        labels, texts = self.card["labels"], input_texts(model_input)
        probabilities = self._probabilities(texts.tolist())
        preference = probabilities.copy()
        if self.card["threshold"] is not None:
            positive = labels.index(self.card["positive"])
            preference[:, positive] = np.where(probabilities[:, positive] >= self.card["threshold"], 2, -1)
        chosen = preference.argmax(axis=1)
        return pd.DataFrame(
            {
                "label": [labels[number] for number in chosen],
                "score": probabilities[np.arange(len(chosen)), chosen],
                "probabilities": [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()],
            },
            index=texts.index,
        )

    def _probabilities(self, texts: list[str]) -> "np.ndarray[Any, Any]":
        probabilities = np.zeros((len(texts), len(self.card["labels"])))
        for rows in by_length(texts):
            inputs = self.tokenizer(
                [texts[row] for row in rows],
                truncation=True,
                max_length=self.card["max_length"],
                padding=True,
                return_tensors="pt",
            )
            with torch.inference_mode():
                logits = self.model(**inputs.to(self.model.device)).logits
            probabilities[rows] = (logits.cpu().double() / self.card["temperature"]).softmax(dim=-1).numpy()
        return probabilities


mlflow.models.set_model(TextClassifier())
