"""A registered classifier. MLflow stores this file in the model, so it imports nothing of textmill."""

import json
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import torch
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH_SIZE = 32


class TextClassifier(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        folder = Path(context.artifacts["model"])
        self.card = json.loads((folder / "textmill.json").read_text(encoding="utf-8"))
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True
        )
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        labels, texts = self.card["labels"], _texts(model_input)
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
        by_length = np.argsort([len(text) for text in texts], kind="stable")
        for start in range(0, len(texts), BATCH_SIZE):
            rows = by_length[start : start + BATCH_SIZE]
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


def _texts(frame: pd.DataFrame) -> pd.Series:
    """MLflow has made a frame of the input by now, and left only the signature's columns in it."""
    if frame.columns.empty:
        raise mlflow.MlflowException.invalid_parameter_value(
            "There is no text. Pass a list of strings, or a frame with a `text` column."
        )
    return frame["text" if "text" in frame else 0].explode().fillna("").astype(str)


mlflow.models.set_model(TextClassifier())
