"""The model in production, as far as the steps need it. Failing to load it is never taken for "there is none"."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from textmill.data.profile import LINEAGE_FILE, PROFILE_FILE, Lineage, Profile
from textmill.runtime.errors import TextmillError
from textmill.runtime.progress import warn
from textmill.runtime.redaction import without_credentials
from textmill.tracking.health import require_mlflow
from textmill.tracking.registry import CHAMPION, Registry


class ChampionError(TextmillError):
    """The champion can't be loaded, or can't be compared with the new model."""


@dataclass(frozen=True)
class ChampionModel:
    registry: Registry
    name: str
    version: int
    scratch: Path

    @classmethod
    def find(cls, registry: Registry, name: str, scratch: Path) -> Self | None:
        version = registry.aliases(name).get(CHAMPION)
        return None if version is None else cls(registry, name, version, scratch / "champion")

    def profile(self) -> Profile:
        with self.loading():
            return Profile.model_validate_json(self._download(PROFILE_FILE).read_bytes())

    def lineage(self) -> Lineage:
        with self.loading():
            return Lineage.load(self._download(LINEAGE_FILE))

    def folder(self) -> Path:
        with self.loading():
            return self._download("")

    def refusal(self, cause: str) -> ChampionError:
        return ChampionError(
            f"The champion, version {self.version} of {self.name!r}, can't be compared with a new model: "
            f"{cause.rstrip('.')}.\nIt stays in production. To replace it without a comparison, run once with "
            "--set gate.enabled=false."
        )

    @contextmanager
    def loading(self) -> Iterator[None]:
        try:
            yield
        except ChampionError:
            raise
        except Exception as error:
            require_mlflow(self.registry.environment)  # an outage is no fault of the champion's
            detail = without_credentials(str(error)).partition("\n")[0][:300]
            raise self.refusal(f"it can't be loaded as a model that textmill registered ({detail})") from error

    def _download(self, file: str) -> Path:
        return self.registry.download(self.name, self.version, file, self.scratch / (file or "model"))


@contextmanager
def champion_required(gate_enabled: bool) -> Iterator[None]:
    """Without the gate, the champion only adds to the report, and the run goes on without it."""
    try:
        yield
    except ChampionError as error:
        if gate_enabled:
            raise
        warn(str(error).splitlines()[0])
