"""What every registered model shares. Its source is copied into each, so it imports nothing of textmill."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import torch
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from transformers import AutoTokenizer


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        folder = Path(context.artifacts["model"])
        self.card = json.loads((folder / "textmill.json").read_text(encoding="utf-8"))
        trusted = self.card["trust_remote_code"]
        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
        self.model = self.load_weights(folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=trusted)
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def load_weights(self, folder: Path, **options: Any) -> Any:
        raise NotImplementedError


def input_texts(frame: pd.DataFrame) -> pd.Series:
    """MLflow has made a frame of the input by now, and left only the signature's columns in it."""
    if "text" not in frame and 0 not in frame:
        raise mlflow.MlflowException.invalid_parameter_value(
            "There is no text. Pass a list of strings, or a frame with a `text` column."
        )
    return frame["text" if "text" in frame else 0].explode().fillna("").astype(str)


def by_length(texts: list[str], batch_size: int = 32) -> Iterator[list[int]]:
    """The rows' numbers, in batches that need little padding."""
    order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
    return (order[start : start + batch_size] for start in range(0, len(order), batch_size))
