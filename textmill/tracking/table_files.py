"""Artifacts that MLflow's UI shows as tables, which a reviewer can sort and search."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from textmill.tracking.runs import Run

MOST_ROWS = 10_000  # the browser loads a table whole
_FOLDER = "tables"
_LIST_OF_TABLES = "mlflow.loggedArtifacts"


def table_path(name: str) -> str:
    """Return where the table of this name lies among a run's artifacts."""
    return f"{_FOLDER}/{name}.json"


def write_table(folder: Path, name: str, columns: Mapping[str, Sequence[Any]]) -> None:
    """Write the first rows of these columns into a folder of artifacts, in the format of `mlflow.log_table`."""
    rows = list(zip(*(column[:MOST_ROWS] for column in columns.values()), strict=True))
    path = folder / table_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"columns": list(columns), "data": rows}), encoding="utf-8")


def log_with_tables(run: Run, folder: Path) -> None:
    """Upload a folder of artifacts, and mark its tables as such. `mlflow.log_table` would append again on a retry."""
    run.log_folder(folder)
    known = json.loads(run.tags.get(_LIST_OF_TABLES, "[]"))
    tables = [{"path": table_path(file.stem), "type": "table"} for file in sorted((folder / _FOLDER).glob("*.json"))]
    if new := [table for table in tables if table not in known]:
        run.set_tags({_LIST_OF_TABLES: known + new})
