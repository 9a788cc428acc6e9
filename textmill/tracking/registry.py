"""Versions and aliases in MLflow's model registry."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from textmill.config.schema import UNFIT_FOR_NAME
from textmill.runtime.environment import Environment
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.store.claims import Claim
from textmill.tracking.client import connect, is_missing, unreachable
from textmill.tracking.outages import create_once, transfer_timeout

CHAMPION, CHALLENGER, PREVIOUS = "champion", "challenger", "previous"
IDENTITY = "textmill.identity"
_TICKET = "textmill.claim."


class Registry:
    def __init__(self, environment: Environment) -> None:
        self.environment, self.client = environment, connect(environment)

    @classmethod
    def existing(cls, environment: Environment) -> "Registry":
        """For commands that only look at models: they create no database by being run in the wrong folder."""
        if not environment.has_state:
            raise UserError(
                f"There are no models in {environment.home}. Train one with `textmill run`, or set TEXTMILL_HOME. "
                "For a cluster's models, add --cluster."
            )
        return cls(environment)

    def claimed(self, name: str) -> AbstractContextManager[Claim]:
        """Sole charge of a model's versions and aliases.

        The claim is kept in the model's own tags, so it also holds between runs and commands that share no store.
        """
        return Claim(_TagBoard(self.client, name)).held(f"Waiting for another run that is changing {name}")

    def aliases(self, name: str) -> dict[str, int]:
        """Empty if there is no such model. Any other failure raises: it must not read as "no champion"."""
        try:
            model = self.client.get_registered_model(name)
        except MlflowException as error:
            if is_missing(error):
                return {}
            raise unreachable(self.environment, error) from error
        return {alias: int(version) for alias, version in model.aliases.items()}

    def versions(self, name: str) -> list[ModelVersion]:
        """Oldest first."""
        found: list[ModelVersion] = []
        token = None
        while True:
            page = self.client.search_model_versions(f"name = '{name}'", max_results=1000, page_token=token)
            found += page
            if not (token := page.token):
                return sorted(found, key=lambda version: int(version.version))

    def require_versions(self, name: str) -> list[ModelVersion]:
        try:
            if not UNFIT_FOR_NAME.search(name) and (versions := self.versions(name)):
                return versions
            names = [model.name for model in self.client.search_registered_models(max_results=100)]
        except MlflowException as error:
            raise unreachable(self.environment, error) from error
        cure = f"The models are {listed(names)}." if names else "Train one, or check TEXTMILL_HOME."
        raise UserError(f"There is no model {name!r} in {self.environment.shown_tracking_uri}. {cure}")

    def with_identity(self, name: str, identity: str) -> ModelVersion | None:
        return next((found for found in self.versions(name) if found.tags.get(IDENTITY) == identity), None)

    def register(self, name: str, model_id: str, run_id: str, identity: str, tags: dict[str, str]) -> ModelVersion:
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
        """None if there is no such version, or textmill didn't register it."""
        try:
            identity: str | None = self.client.get_model_version(name, str(version)).tags.get(IDENTITY)
        except MlflowException as error:
            if is_missing(error):
                return None
            raise unreachable(self.environment, error) from error
        return identity

    def resolve(self, reference: str) -> tuple[str, int]:
        """The name and version that `name`, `name@alias`, `name/3` or a models:/ URI stands for."""
        parts = re.fullmatch(r"(?:models:/)?([^@/']+)(?:@([\w-]+)|/(\d{1,9}))?", reference)
        if not parts:
            raise UserError(f"{reference!r} names no model. Write name, name@alias or name/3.")
        name, alias, number = parts.groups()
        aliases = self.aliases(name)
        if number is None and (alias or CHAMPION) in aliases:
            return name, aliases[alias or CHAMPION]
        versions = [int(version.version) for version in self.require_versions(name)]
        if number is not None and int(number) in versions:
            return name, int(number)
        missing = f"alias {alias or CHAMPION!r}" if number is None else f"version {number}"
        raise UserError(
            f"The model {name!r} has no {missing}. Its versions are {listed(reversed(versions))}"
            + (f", and its aliases {listed(sorted(aliases))}." if aliases else ".")
        )

    def download(self, name: str, version: int, file: str, scratch: Path) -> Path:
        """A file of the Hugging Face folder in a version that textmill registered, or with "" the folder."""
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

    def download_uri(self, uri: str, scratch: Path) -> Path:
        name, version = self.resolve(uri)
        if self.identity_of(name, version) is None:
            raise UserError(f"Version {version} of {name!r} was not registered by textmill, so it can't be used.")
        return self.download(name, version, "", scratch)


class _TagBoard:
    def __init__(self, client: MlflowClient, name: str) -> None:
        self._client, self._name = client, name

    def post(self, ticket: str, content: str) -> None:
        self._client.set_registered_model_tag(self._name, _TICKET + ticket, content)

    def tickets(self) -> dict[str, str]:
        tags = self._client.get_registered_model(self._name).tags
        return {key.removeprefix(_TICKET): value for key, value in tags.items() if key.startswith(_TICKET)}

    def remove(self, ticket: str) -> None:
        self._client.delete_registered_model_tag(self._name, _TICKET + ticket)
