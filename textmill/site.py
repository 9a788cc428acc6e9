"""Where a run keeps things: the store and MLflow. Steps learn both from their environment."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from textmill.config.loading import is_remote
from textmill.redaction import without_credentials

TRAINING_VIEW = "?workflowType=machine_learning"
"""Ends a link into MLflow's UI, which otherwise opens in its GenAI view, whatever the experiment's kind."""


@dataclass(frozen=True)
class Site:
    home: Path
    store: str
    tracking_uri: str

    @classmethod
    def from_environment(cls, store: str | None = None) -> Self:
        home = Path(os.environ.get("TEXTMILL_HOME") or ".textmill").expanduser().absolute()
        store = store or os.environ.get("TEXTMILL_STORE") or str(home / "store")
        if not is_remote(store):
            store = str(Path(store).expanduser().absolute())
        database = str(home / "mlflow.db").replace("%", "%25").replace("?", "%3F")
        return cls(home, store, os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{database}")

    def environment(self) -> dict[str, str]:
        return {
            "TEXTMILL_HOME": str(self.home),
            "TEXTMILL_STORE": self.store,
            "MLFLOW_TRACKING_URI": self.tracking_uri,
        }

    @property
    def has_server(self) -> bool:
        return self.tracking_uri.startswith(("http://", "https://", "databricks"))

    @property
    def has_state(self) -> bool:
        """False if MLflow is a local database that no run has created yet."""
        database = self.tracking_uri.removeprefix("sqlite:///")
        return database == self.tracking_uri or Path(unquote(database)).exists()

    @property
    def shown_tracking_uri(self) -> str:
        return without_credentials(self.tracking_uri)
