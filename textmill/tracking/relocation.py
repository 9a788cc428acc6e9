"""Keeps a home folder's MLflow whole when the folder is moved or copied. MLflow stores absolute paths to artifacts."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

_LOCATION_COLUMNS = {
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_TEXTMILLS_ROOTS = """
    SELECT DISTINCT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = 'mlflow.experimentKind' AND artifact_location LIKE 'file://%/artifacts'
"""
_LOCK_SECONDS = 60


def relocate_artifacts(database: Path, artifacts: Path) -> None:
    """Point a home's MLflow database at its own `artifacts` folder, if it still names that of another place."""
    if not os.access(database, os.W_OK):
        return
    with closing(sqlite3.connect(database, timeout=_LOCK_SECONDS)) as connection, connection:
        for (old_root,) in connection.execute(_TEXTMILLS_ROOTS).fetchall():
            if _path_of(old_root).resolve() != artifacts.resolve():
                _replace_root(connection, old_root, artifacts.as_uri())


def _replace_root(connection: sqlite3.Connection, old_root: str, new_root: str) -> None:
    """Rewrite the locations under `old_root`, except those whose files are only there."""
    update = "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?"
    connection.execute(update, (new_root, old_root))
    for table, column in _LOCATION_COLUMNS.items():
        query = f"SELECT rowid, {column} FROM {table} WHERE instr({column}, ?) = 1"
        for row, old in connection.execute(query, (f"{old_root}/",)).fetchall():
            new = new_root + old.removeprefix(old_root)
            if _path_of(new).exists() or not _path_of(old).exists():
                connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (new, row))


def _path_of(uri: str) -> Path:
    return Path(url2pathname(urlsplit(uri).path))
