"""The model in production, as far as the steps need it. Failing to load it is never taken for "there is none"."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from textmill.data.profile import Lineage
from textmill.errors import TextmillError
from textmill.progress import warn
from textmill.records import LINEAGE_FILE, PROFILE_FILE, Profile
from textmill.redaction import without_credentials
from textmill.tracking.outages import require_mlflow
from textmill.tracking.registry import CHAMPION, Registry


class ChampionError(TextmillError):
    """The champion can't be loaded, or can't be compared with the new model."""


@dataclass(frozen=True)
class Production:
    registry: Registry
    name: str
    version: int
    scratch: Path

    @classmethod
    def find(cls, registry: Registry, name: str, scratch: Path) -> "Production | None":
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
            require_mlflow(self.registry.site)  # an outage is no fault of the champion's
            detail = without_credentials(str(error)).partition("\n")[0][:300]
            raise self.refusal(f"it can't be loaded as a model that textmill registered ({detail})") from error

    def _download(self, file: str) -> Path:
        return self.registry.download(self.name, self.version, file, self.scratch / (file or "model"))


@contextmanager
def needed_if(gate_enabled: bool) -> Iterator[None]:
    """Without the gate, the champion only adds to the report, and the run goes on without it."""
    try:
        yield
    except ChampionError as error:
        if gate_enabled:
            raise
        warn(str(error).splitlines()[0])
