"""The model card: what a trained model carries beside its weights and tokenizer."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from textmill.runtime.errors import UserError
from textmill.runtime.text import listed

CARD_FILE = "textmill.json"


@dataclass(frozen=True)
class ModelCard:
    """What a model needs to be scored and served.

    It ships in the model as textmill.json, and so is part of the stored format.
    """

    task: str
    max_length: int
    labels: list[str] = field(default_factory=list)
    positive: str | None = None
    temperature: float = 1.0
    """Logits are divided by it."""
    threshold: float | None = None
    """The probability from which a row is positive. None: the likeliest label wins."""
    options: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    format: int = 1

    @property
    def onnx(self) -> str | None:
        """`fp32` or `int8` if the model is served from its ONNX graph, and None if from its weights."""
        return self.options.get("onnx")

    def with_onnx(self, precision: str | None) -> Self:
        """Return the card of the same model, served from a graph of this precision or with None from its weights."""
        others = {name: value for name, value in self.options.items() if name != "onnx"}
        return replace(self, options=others | ({"onnx": precision} if precision else {}))

    def save(self, folder: Path) -> None:
        """Write the card into a model's folder."""
        (folder / CARD_FILE).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the card of a model's folder. Raise UserError if it has keys that only a newer textmill knows."""
        values = json.loads((folder / CARD_FILE).read_text(encoding="utf-8"))
        if unknown := sorted(values.keys() - {known.name for known in fields(cls)}):
            raise UserError(f"Its textmill.json has {listed(unknown)}, from a newer textmill. Upgrade textmill.")
        return cls(**values)
