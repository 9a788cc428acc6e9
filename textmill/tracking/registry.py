"""Versions and aliases in MLflow's model registry."""

import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from textmill.config.schema import UNFIT_FOR_NAME
from textmill.runtime.environment import Environment
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.store.claims import Claim
from textmill.tracking.client import connect, explain_error, is_missing
from textmill.tracking.outages import create_once, transfer_timeout

CHAMPION = "champion"
CHALLENGER = "challenger"
PREVIOUS = "previous"
IDENTITY = "textmill.identity"


class VersionFacts(BaseModel):
    """What a version's tags say of its data and its score on the test rows of its own run. An import has none."""

    fingerprint: str | None = None
    metric: str | None = None
    train_rows: int | None = None
    score: float | None = None
    interval: tuple[float, float] | None = None

    @classmethod
    def of(cls, version: ModelVersion) -> Self:
        """Return the facts that `tags` wrote."""
        values: dict[str, Any] = {key: version.tags.get(f"textmill.{key}") for key in cls.model_fields}
        if values["interval"]:
            values["interval"] = values["interval"].split(" to ")
        return cls.model_validate(values)

    def score_by(self, metric: str) -> float | None:
        """Return the score, or None if the version was imported or judged by another metric."""
        return self.score if self.metric == metric else None

    def tags(self) -> dict[str, str]:
        """Return the facts as a version's tags."""
        values = self.model_dump(exclude_none=True)
        if self.interval:
            values["interval"] = "{:.6g} to {:.6g}".format(*self.interval)
        return {f"textmill.{key}": str(value) for key, value in values.items()}


class Registry:
    """Finds, registers and downloads model versions. `AliasManager` moves their aliases."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.client = connect(environment)

    @classmethod
    def existing(cls, environment: Environment) -> "Registry":
        """Return the registry, or raise UserError if there is none yet.

        It is for commands that only look at models, so that running one in the wrong folder creates no database.
        """
        if not environment.mlflow_exists:
            raise UserError(
                f"There are no models in {environment.home}. Train one with `textmill run`, or set TEXTMILL_HOME. "
                "For a cluster's models, add --cluster."
            )
        return cls(environment)

    def claimed(self, name: str) -> AbstractContextManager[Claim]:
        """Hold the sole right to change a model's versions and aliases, for the `with` block.

        The claim is kept in the model's own tags, so it also holds between runs and commands that share no store.
        """
        board = _TagBoard(self.client, name, "textmill.claim.")
        return Claim(board).held(f"Waiting for another run that is changing {name}")

    def claimed_for_events(self, name: str) -> AbstractContextManager[Claim]:
        """Hold the sole right to post a model's events. It is a claim of its own, so that no rollback waits for it."""
        board = _TagBoard(self.client, name, "textmill.posting.")
        return Claim(board).held(f"Waiting for another run that is posting the events of {name}")

    def has_model(self, name: str) -> bool:
        """Return whether a model of this name is registered."""
        return bool(self.client.search_registered_models(f"name = '{name}'", max_results=1))

    def aliases(self, name: str) -> dict[str, int]:
        """Return the version that each alias points at, or nothing if there is no such model.

        Any other failure raises: it must not read as "no champion".
        """
        try:
            model = self.client.get_registered_model(name)
        except MlflowException as error:
            if is_missing(error):
                return {}
            raise explain_error(self.environment, error) from error
        return {alias: int(version) for alias, version in model.aliases.items()}

    def versions(self, name: str) -> list[ModelVersion]:
        """Return all versions of a model, oldest first."""
        found: list[ModelVersion] = []
        token = None
        while True:
            page = self.client.search_model_versions(f"name = '{name}'", max_results=1000, page_token=token)
            found += page
            if not (token := page.token):
                return sorted(found, key=lambda version: int(version.version))

    def require_versions(self, name: str) -> list[ModelVersion]:
        """Return all versions of a model, oldest first, or raise UserError if it has none."""
        try:
            if not UNFIT_FOR_NAME.search(name) and (versions := self.versions(name)):
                return versions
            names = [model.name for model in self.client.search_registered_models(max_results=100)]
        except MlflowException as error:
            raise explain_error(self.environment, error) from error
        cure = f"The models are {listed(names)}." if names else "Train one, or check TEXTMILL_HOME."
        raise UserError(f"There is no model {name!r} in {self.environment.shown_tracking_uri}. {cure}")

    def with_identity(self, name: str, identity: str) -> ModelVersion | None:
        """Return the version with this `Selection.identity`, or None if there is none."""
        return next((found for found in self.versions(name) if found.tags.get(IDENTITY) == identity), None)

    def register(self, name: str, model_id: str, run_id: str, identity: str, tags: dict[str, str]) -> ModelVersion:
        """Register a logged model as a new version and return that, or return the version with this identity."""
        try:
            self.client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags = {**tags, IDENTITY: identity}
        with self.claimed(name):
            return create_once(
                lambda: self.with_identity(name, identity),
                lambda: self.client.create_model_version(name, f"models:/{model_id}", run_id, tags, model_id=model_id),
            )

    def identity_of(self, name: str, version: int) -> str | None:
        """Return a version's identity, or None if there is no such version or textmill didn't register it."""
        try:
            identity: str | None = self.client.get_model_version(name, str(version)).tags.get(IDENTITY)
        except MlflowException as error:
            if is_missing(error):
                return None
            raise explain_error(self.environment, error) from error
        return identity

    def resolve(self, reference: str) -> tuple[str, int]:
        """Return the name and version that `name`, `name@alias`, `name/3` or a models:/ URI stands for."""
        parts = re.fullmatch(r"(?:models:/)?([^@/']+)(?:@([\w-]+)|/(\d{1,9}))?", reference)
        if not parts:
            raise UserError(f"{reference!r} names no model. Write name, name@alias or name/3.")
        name, alias, number = parts.groups()
        alias = alias or CHAMPION
        aliases = self.aliases(name)
        if number is None and alias in aliases:
            return name, aliases[alias]
        versions = [int(version.version) for version in self.require_versions(name)]
        if number is not None and int(number) in versions:
            return name, int(number)
        missing = f"alias {alias!r}" if number is None else f"version {number}"
        raise UserError(
            f"The model {name!r} has no {missing}. Its versions are {listed(reversed(versions))}"
            + (f", and its aliases {listed(sorted(aliases))}." if aliases else ".")
        )

    def find_run(self, run_id: str) -> Run | None:
        """Return an MLflow run, or None if this MLflow has no such run. A model outlives its run."""
        try:
            return self.client.get_run(run_id)
        except MlflowException as error:
            if is_missing(error):
                return None
            raise

    def model_tags(self, name: str) -> dict[str, str]:
        """Return the tags of a registered model."""
        return dict(self.client.get_registered_model(name).tags)

    def resolve_own(self, reference: str) -> tuple[str, int]:
        """Return what `resolve` does. Raise UserError unless textmill has registered that version."""
        name, version = self.resolve(reference)
        if self.identity_of(name, version) is None:
            raise UserError(
                f"Version {version} of {name!r} was not registered by textmill. First `textmill import` it."
            )
        return name, version

    def download(self, name: str, version: int, file: str, scratch: Path) -> Path:
        """Download one file of a version's Hugging Face folder, or with "" the folder, and return its local path."""
        uri = self.client.get_model_version_download_uri(name, str(version))
        scratch.mkdir(parents=True, exist_ok=True)
        path = f"{uri.rstrip('/')}/artifacts/model/{file}".rstrip("/")
        with transfer_timeout():
            return Path(mlflow.artifacts.download_artifacts(path, dst_path=str(scratch)))

    def download_model(self, name: str, version: int, folder: Path) -> None:
        """Copy a whole version into `folder`, from where `mlflow.pyfunc.load_model` loads it."""
        folder.mkdir(parents=True, exist_ok=True)
        with transfer_timeout():
            mlflow.artifacts.download_artifacts(f"models:/{name}/{version}", dst_path=str(folder))

    def download_by_uri(self, uri: str, scratch: Path) -> Path:
        """Download the Hugging Face folder of the version that a models:/ URI names, and return its local path."""
        name, version = self.resolve(uri)
        if self.identity_of(name, version) is None:
            raise UserError(f"Version {version} of {name!r} was not registered by textmill, so it can't be used.")
        return self.download(name, version, "", scratch)


class _TagBoard:
    """A claim's `Board` whose tickets are tags of a registered model."""

    def __init__(self, client: MlflowClient, name: str, prefix: str) -> None:
        self._client = client
        self._name = name
        self._prefix = prefix

    def post(self, ticket: str, content: str) -> None:
        self._client.set_registered_model_tag(self._name, self._prefix + ticket, content)

    def tickets(self) -> dict[str, str]:
        tags = self._client.get_registered_model(self._name).tags
        return {key.removeprefix(self._prefix): value for key, value in tags.items() if key.startswith(self._prefix)}

    def remove(self, ticket: str) -> None:
        self._client.delete_registered_model_tag(self._name, self._prefix + ticket)
