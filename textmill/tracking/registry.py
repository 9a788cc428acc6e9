"""Versions and aliases in MLflow's model registry."""

import re
from pathlib import Path

import mlflow
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from textmill.errors import UserError
from textmill.site import Site
from textmill.tracking.client import connect, is_missing, unreachable
from textmill.wording import listed

CHAMPION, CHALLENGER, PREVIOUS = "champion", "challenger", "previous"
_IDENTITY = "textmill.identity"


class Registry:
    def __init__(self, site: Site) -> None:
        self._site, self.client = site, connect(site)

    def aliases(self, name: str) -> dict[str, int]:
        """Empty if there is no such model. Any other failure raises: it must not read as "no champion"."""
        try:
            model = self.client.get_registered_model(name)
        except MlflowException as error:
            if is_missing(error):
                return {}
            raise unreachable(self._site, error) from error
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

    def with_identity(self, name: str, identity: str) -> ModelVersion | None:
        return next((found for found in self.versions(name) if found.tags.get(_IDENTITY) == identity), None)

    def register(self, name: str, model_id: str, run_id: str, identity: str, tags: dict[str, str]) -> ModelVersion:
        try:
            self.client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags = {**tags, _IDENTITY: identity}
        return self.client.create_model_version(name, f"models:/{model_id}", run_id, tags, model_id=model_id)

    def set_alias(self, name: str, alias: str, version: int) -> None:
        self.client.set_registered_model_alias(name, alias, str(version))

    def resolve(self, reference: str) -> tuple[str, int]:
        """The name and version that `name`, `name@alias`, `name/3` or a models:/ URI stands for."""
        parts = re.fullmatch(r"(?:models:/)?([^@/']+)(?:@([\w-]+)|/(\d{1,9}))?", reference)
        if not parts:
            raise UserError(f"{reference!r} names no model. Write name, name@alias or name/3.")
        name, alias, number = parts.groups()
        aliases = self.aliases(name)
        if number is None and (alias or CHAMPION) in aliases:
            return name, aliases[alias or CHAMPION]
        versions = [int(version.version) for version in self.versions(name)]
        if not versions:
            names = [model.name for model in self.client.search_registered_models(max_results=100)]
            cure = f"The models are {listed(names)}." if names else "Train one, or check TEXTMILL_HOME."
            raise UserError(f"There is no model {name!r} in {self._site.shown_tracking_uri}. {cure}")
        if number is not None and int(number) in versions:
            return name, int(number)
        missing = f"alias {alias or CHAMPION!r}" if number is None else f"version {number}"
        raise UserError(
            f"The model {name!r} has no {missing}. Its versions are {listed(reversed(versions))}"
            + (f", and its aliases {listed(sorted(aliases))}." if aliases else ".")
        )

    def download_uri(self, uri: str, scratch: Path) -> Path:
        """The Hugging Face folder inside a version that textmill registered."""
        name, version = self.resolve(uri)
        scratch.mkdir(parents=True, exist_ok=True)
        root = Path(mlflow.artifacts.download_artifacts(f"models:/{name}/{version}", dst_path=str(scratch)))
        folder = root / "artifacts" / "model"
        if not (folder / "textmill.json").is_file():
            raise UserError(f"Version {version} of {name!r} was not registered by textmill, so it can't be used.")
        return folder
