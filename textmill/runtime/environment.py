"""What a process learns from its environment variables: where the store and MLflow are, and how many GPUs it has."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from textmill.runtime.redaction import without_credentials

GPUS_VARIABLE = "TEXTMILL_GPUS"


@dataclass(frozen=True)
class Environment:
    """Where a process finds textmill's home folder, the store and MLflow."""

    home: Path
    store: str
    tracking_uri: str

    @classmethod
    def from_environment(cls, store: str | None = None) -> Self:
        """Read the environment variables, with defaults inside the home folder. `store` overrides TEXTMILL_STORE."""
        home = home_folder()
        store = store or os.environ.get("TEXTMILL_STORE") or str(home / "store")
        if not is_remote(store):
            store = str(Path(store).expanduser().absolute())
        database = str(home / "mlflow.db").replace("%", "%25").replace("?", "%3F")
        return cls(home, store, os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{database}")

    def variables(self) -> dict[str, str]:
        """Return the environment variables that give a child process this same Environment."""
        return {
            "TEXTMILL_HOME": str(self.home),
            "TEXTMILL_STORE": self.store,
            "MLFLOW_TRACKING_URI": self.tracking_uri,
        }

    @property
    def mlflow_is_server(self) -> bool:
        """Whether MLflow is a server, and not a database that this process opens itself."""
        return self.tracking_uri.startswith(("http://", "https://", "databricks"))

    @property
    def mlflow_database(self) -> Path | None:
        """MLflow's SQLite file, or None if MLflow is anything else."""
        if not self.tracking_uri.startswith("sqlite:///"):
            return None
        return Path(unquote(self.tracking_uri.removeprefix("sqlite:///"))).absolute()

    @property
    def mlflow_exists(self) -> bool:
        """Whether MLflow exists. It doesn't if it is a local database that no run has created yet."""
        return self.mlflow_database is None or self.mlflow_database.exists()

    @property
    def shown_tracking_uri(self) -> str:
        """MLflow's URI without its credentials, for messages."""
        return without_credentials(self.tracking_uri)


def home_folder() -> Path:
    """Return the absolute path of TEXTMILL_HOME, which is `.textmill` by default."""
    return Path(os.environ.get("TEXTMILL_HOME") or ".textmill").expanduser().absolute()


def is_remote(location: str) -> bool:
    """Return whether a location is a URI, such as s3://bucket/key or models:/name, and not a path."""
    return re.match(r"[a-z][a-z0-9+]+:/", location) is not None


def requested_gpus() -> int:
    """Return the number of GPUs that this pod was placed on. It is 0 outside a GPU pod."""
    return int(os.environ.get(GPUS_VARIABLE) or 0)
