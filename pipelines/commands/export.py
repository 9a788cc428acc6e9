"""Writes a registered version as a plain folder, for use without MLflow and textmill."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from textmill.export.folder import write_hf, write_onnx
from textmill.export.readme import readme
from textmill.jobs.records import Version
from textmill.pipelines.cluster.addresses import environment_of
from textmill.runtime.disk import explaining_full_disk
from textmill.runtime.errors import UserError
from textmill.runtime.progress import announce
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tracking.outages import mlflow_timeouts
from textmill.tracking.registry import Registry

_WRITERS = {"hf": write_hf, "onnx": write_onnx}


class PlainFolder(BaseModel):
    """A folder that was written, as `textmill export --json` prints it."""

    model: Version
    folder: str
    format: Literal["hf", "onnx"]
    precision: str
    warnings: list[str]


def export(
    model: str,
    output: str | os.PathLike[str],
    format: str = "hf",
    *,
    cluster: str | os.PathLike[str] | None = None,
) -> PlainFolder:
    """Write a registered model to a new or empty folder, with a README. `model` is `name`, `name@alias` or `name/3`.

    `format` is `hf` for transformers, or `onnx`.
    """
    if format not in _WRITERS:
        raise UserError(f"There is no format {format!r}. Choose hf or onnx.")
    target = Path(output).expanduser().resolve()
    environment = environment_of(cluster)
    with explaining_full_disk(), mlflow_timeouts(environment):
        registry = Registry.existing(environment)
        name, version = registry.resolve_own(model)
        with _scratch_for(target) as scratch:
            announce(f"Exporting {name} version {version}")
            source = registry.download(name, version, "", Path(scratch, "registered"))
            card = ModelCard.load(source)
            task = get_task(card.task, card.options)
            if format == "onnx" and not task.is_exportable:
                raise UserError(f"The models of {card.task} can't be exported to ONNX. Use --format hf.")
            draft = Path(scratch, "plain")
            plain = _WRITERS[format](task, card, source, draft)
            text = readme(registry, name, version, source, plain, was_int8=card.onnx == "int8")
            (draft / "README.md").write_text(text, encoding="utf-8")
            _move(draft, target)
    warnings = []
    if card.onnx == "int8" and format == "hf":
        warnings.append("This version is served in int8, so a few of its answers differ. --format onnx has the same.")
    found = Version(name=name, version=version)
    return PlainFolder(
        model=found, folder=str(target), format=format, precision=plain.onnx or "fp32", warnings=warnings
    )


def _scratch_for(target: Path) -> tempfile.TemporaryDirectory[str]:
    """Return a temporary folder from which a rename reaches `target`. Raise UserError if that is in use."""
    try:
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise UserError(f"{target} is not an empty folder. Name a new one with -o.")
        target.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(
            prefix="unfinished-export-", dir=target if target.exists() else target.parent
        )
    except OSError as error:
        raise UserError(f"Can't write {target}: {error.strerror}. Name another folder with -o.") from None


def _move(draft: Path, target: Path) -> None:
    """Move the draft's files into `target`. If that exists it stays, since it may be a mount or the working folder."""
    target.mkdir(exist_ok=True)
    usual_mode = (draft / "README.md").stat().st_mode
    for file in list(draft.iterdir()):
        if file.is_file():
            file.chmod(usual_mode)  # safetensors lets only the owner read
        file.rename(target / file.name)
