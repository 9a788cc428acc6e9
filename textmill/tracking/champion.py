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
    """The registered version that `champion` points at. Its files are downloaded when they are asked for."""

    registry: Registry
    name: str
    version: int
    scratch: Path

    @classmethod
    def find(cls, registry: Registry, name: str, scratch: Path) -> Self | None:
        """Return the champion of the model `name`, or None if it has none."""
        version = registry.aliases(name).get(CHAMPION)
        return None if version is None else cls(registry, name, version, scratch / "champion")

    def profile(self) -> Profile:
        """Return the profile of the data that it was trained on."""
        with self.loading():
            return Profile.model_validate_json(self._download(PROFILE_FILE).read_bytes())

    def lineage(self) -> Lineage:
        """Return the hashes of the rows that it has seen."""
        with self.loading():
            return Lineage.load(self._download(LINEAGE_FILE))

    def folder(self) -> Path:
        """Download its Hugging Face folder, and return the local path."""
        with self.loading():
            return self._download("")

    def refusal(self, cause: str) -> ChampionError:
        """Return the error that says why it can't be compared with a new model."""
        return ChampionError(
            f"The champion, version {self.version} of {self.name!r}, can't be compared with a new model: "
            f"{cause.rstrip('.')}.\nIt stays in production. To replace it without a comparison, run once with "
            "--set gate.enabled=false."
        )

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Raise any failure in the `with` block as a ChampionError, unless MLflow is down."""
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
    """Let a ChampionError fail the step if the gate is on, and turn it into a warning if not.

    Without the gate, the champion only adds to the report.
    """
    try:
        yield
    except ChampionError as error:
        if gate_enabled:
            raise
        warn(str(error).splitlines()[0])
