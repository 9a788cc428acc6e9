"""What every registered model shares. Its source is copied into each, with all that it imports of textmill."""

import json
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import torch
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from textmill.tasks.end_tokens import allow_end_tokens_in_texts


class ServedModel(PythonModel):
    """Loads the card, the tokenizer and the weights. A subclass adds `predict`."""

    model_class: Any
    """What loads the weights, such as `AutoModelForCausalLM`."""

    def load_context(self, context: PythonModelContext) -> None:
        """Load the model's folder, onto a GPU if there is one. MLflow calls this once, before `predict`."""
        folder = Path(context.artifacts["model"])
        self.card = json.loads((folder / "textmill.json").read_text(encoding="utf-8"))
        trusted = self.card["trust_remote_code"]
        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
        self.model = self.model_class.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=trusted
        )
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


class ServedSequenceModel(ServedModel):
    """A model that gives logits for a whole text, or for a pair of texts."""

    model_class = AutoModelForSequenceClassification

    def load_context(self, context: PythonModelContext) -> None:
        super().load_context(context)
        allow_end_tokens_in_texts(self.model)

    def logits(self, frame: pd.DataFrame) -> tuple[pd.Index, torch.Tensor]:
        """Return the index of the input's rows, and their logits after the temperature."""
        texts = input_texts(frame)
        rows = texts.tolist()
        if self.card["options"].get("text_pair"):
            rows = list(zip(rows, second_texts(frame, len(rows)), strict=True))
        logits = torch.zeros(len(rows), self.model.config.num_labels, dtype=torch.float64)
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
    """Return the `text_pair` of each of `count` rows. Refuse the input if one is missing."""
    pairs = frame["text_pair"].explode() if "text_pair" in frame else None
    if pairs is None or len(pairs) != count or pairs.isna().any():
        raise mlflow.MlflowException.invalid_parameter_value(
            "This model reads pairs of texts, and the second is missing. Give every row a `text` and a `text_pair`, "
            "as columns of a frame or of the file that `textmill predict --file` reads."
        )
    return [str(text) for text in pairs]


def input_texts(frame: pd.DataFrame) -> pd.Series:
    """Return the input's texts. Refuse it if one is missing, or if it is unclear which column has them.

    MLflow has made a frame of the input by now, and left only the signature's columns in it.
    """
    refusal = mlflow.MlflowException.invalid_parameter_value
    if "text" not in frame and 0 not in frame:
        raise refusal("There is no text. Pass a list of strings, or a frame with a `text` column.")
    if "text" not in frame and 1 in frame:
        raise refusal("The input has several columns, named 0, 1 and so on. Call the one with the texts `text`.")
    texts = frame["text" if "text" in frame else 0].explode()
    if texts.isna().any():
        raise refusal(f"The text of row {texts.isna().argmax() + 1} is missing. Leave out the rows without a text.")
    return texts.astype(str)


def optional_column(frame: pd.DataFrame, name: str, rows: int) -> list[str]:
    """Return a column's strings, or empty ones if the input lacks it. Refuse one of another length than `rows`."""
    cells: list[str] = frame[name].explode().fillna("").astype(str).tolist() if name in frame else [""] * rows
    if len(cells) != rows:
        raise mlflow.MlflowException.invalid_parameter_value(f"Give one `{name}` string for each text, or none.")
    return cells


def by_length(texts: Sequence[Sized], batch_size: int = 32) -> Iterator[list[int]]:
    """Return the rows' numbers, in batches that need little padding."""
    order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
    return (order[start : start + batch_size] for start in range(0, len(order), batch_size))
