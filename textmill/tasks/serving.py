"""What every registered model shares. Its source is copied into each, with all that it imports of textmill."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from numpy.typing import NDArray

from textmill.tasks.arrays import padded_tokens


class ServedModel(PythonModel):
    """Loads the card, and a network with its tokenizer. A subclass adds `answer`."""

    def __init__(self, network_class: Any) -> None:
        """`network_class` is `OnnxNetwork`, or the task's `TorchNetwork`."""
        self._network_class = network_class

    def load_context(self, context: PythonModelContext) -> None:
        """Load the model's folder. MLflow calls this once, before `predict`."""
        folder = Path(context.artifacts["model"])
        self.card = json.loads((folder / "textmill.json").read_text(encoding="utf-8"))
        self.network = self._network_class(folder, self.card)
        self.tokenizer = self.network.tokenizer

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return a prediction for each row. In a server that textmill deploys, `model_uri` says which version made it.

        MLflow fills `params` with the signature's defaults.
        """
        predictions = self.answer(model_input, params or {})
        if uri := os.environ.get("TEXTMILL_MODEL_URI"):
            predictions["model_uri"] = pd.Series(uri, predictions.index, dtype=object)
        return predictions

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return the task's outputs for each row, under the input's index."""
        raise NotImplementedError

    def by_length(self, texts: Sequence[Sized]) -> Iterator[list[int]]:
        """Return the rows' numbers, in batches that the network takes and that need little padding."""
        order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        size = self.network.batch_size
        return (order[start : start + size] for start in range(0, len(order), size))


class ServedSequenceModel(ServedModel):
    """A model that gives logits for a whole text, or for a pair of texts."""

    def logits(self, frame: pd.DataFrame) -> tuple[pd.Index, NDArray[np.float64]]:
        """Return the index of the input's rows, and their logits after the temperature."""
        texts = input_texts(frame)
        rows = texts.tolist()
        if self.card["options"].get("text_pair"):
            rows = list(zip(rows, second_texts(frame, len(rows)), strict=True))
        logits = np.zeros((len(rows), len(self.card["labels"]) or 1))
        for chosen in self.by_length([row if isinstance(row, str) else "".join(row) for row in rows]):
            tokens = self.tokenizer([rows[row] for row in chosen], truncation=True, max_length=self.card["max_length"])
            logits[chosen] = self.network(padded_tokens(tokens, self.tokenizer, self.tokenizer.padding_side))["logits"]
        return texts.index, logits / self.card["temperature"]


def frame_of(columns: Mapping[str, Any], index: pd.Index) -> pd.DataFrame:
    """Return the frame of predictions. Strings stay objects, since MLServer can't send the string type of pandas 3."""
    kept = {
        name: pd.Series(values, index, dtype=object) if len(values) and isinstance(values[0], str) else values
        for name, values in columns.items()
    }
    return pd.DataFrame(kept, index=index, copy=False)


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
    """Return the input's texts. Refuse it if one is missing.

    MLflow has made a frame of the input by now, and left only the signature's columns in it.
    """
    refusal = mlflow.MlflowException.invalid_parameter_value
    if "text" not in frame and 0 not in frame:
        raise refusal("There is no text. Pass a list of strings, or a frame with a `text` column.")
    texts = frame["text" if "text" in frame else 0]
    if all(isinstance(text, str) for text in texts.tolist()):  # the rest would take a fifth of a small model's time
        return texts
    texts = texts.explode()
    if texts.isna().any():
        raise refusal(f"The text of row {texts.isna().argmax() + 1} is missing. Leave out the rows without a text.")
    return texts.astype(str)


def optional_column(frame: pd.DataFrame, name: str, rows: int) -> list[str]:
    """Return a column's strings, or empty ones if the input lacks it. Refuse one of another length than `rows`."""
    cells: list[str] = frame[name].explode().fillna("").astype(str).tolist() if name in frame else [""] * rows
    if len(cells) != rows:
        raise mlflow.MlflowException.invalid_parameter_value(f"Give one `{name}` string for each text, or none.")
    return cells
