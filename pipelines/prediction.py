"""Predicts with a registered model, through the same pyfunc that production loads."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from textmill.config.loading import Overrides, load_config
from textmill.data.splits import values
from textmill.site import Site

_ROWS_AT_ONCE = 2048


def predict(model: str, texts: str | Sequence[str]) -> list[dict[str, Any]]:
    """One prediction per text. `model` is `name` (its champion), `name@alias` or `name/3`."""
    return list(predictions(model, [texts] if isinstance(texts, str) else list(texts)))


def predictions(model: str, texts: list[str]) -> Iterator[dict[str, Any]]:
    import mlflow

    from textmill.tracking.registry import Registry

    name, version = Registry.existing(Site.from_environment()).resolve(model)
    loaded = mlflow.pyfunc.load_model(f"models:/{name}/{version}")
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        yield from loaded.predict(texts[start : start + _ROWS_AT_ONCE]).to_dict("records")


def file_texts(source: str, overrides: Overrides = ()) -> list[str]:
    """The text of every row of a file, in order. A row without text is an empty string."""
    from textmill.data.columns import choose_text
    from textmill.data.sources import read_source

    data = load_config(source, overrides).data
    with tempfile.TemporaryDirectory(prefix="textmill-predict-") as scratch:
        table = read_source(data, Path(scratch))
    return [text or "" for text in values(table.cells[choose_text(table, data.text)])]
