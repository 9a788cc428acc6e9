"""Copies a config's local data and model to the store, where pods can read them."""

from collections.abc import Callable
from pathlib import Path

from textmill.config.schema import Config
from textmill.data.changing_sources import SourceChangedError, file_states, require_unchanged
from textmill.data.reading.sources import source_files, source_root, unreadable_error
from textmill.pipelines.cluster.compile import local_inputs
from textmill.runtime.progress import Event
from textmill.runtime.text import counted
from textmill.steps.base_model import model_files
from textmill.store.claims import wait_for_gc
from textmill.store.entries import Store, content_key, file_hash


def with_inputs_uploaded(config: Config, store: Store, show: Callable[[Event], None]) -> Config:
    """Upload the config's local inputs, and return the config with `s3://` in place of each local path.

    Files keep their names, which the reader goes by.
    """
    for key, source in local_inputs(config).items():
        section, leaf = key.split(".")
        prefix = _upload(config, key, source, store, show)
        root = source_root(source)
        rest = "" if Path(source) == root else Path(source).relative_to(root).as_posix()
        changed = getattr(config, section).model_copy(update={leaf: f"{store.backend.uri(prefix)}/{rest}"})
        config = config.model_copy(update={section: changed})
    return config


def _upload(config: Config, key: str, source: str, store: Store, show: Callable[[Event], None]) -> str:
    """Upload those files of `source` that the store lacks, and return their prefix, which is a hash of all of them."""

    def files() -> list[Path]:
        return model_files(config.model, Path(source)) if key == "model.name" else source_files(source)

    missing: dict[str, Path] = {}
    try:
        with require_unchanged(source, lambda: file_states(files())):
            named = {file.relative_to(source_root(source)).as_posix(): file for file in files()}
            try:
                prefix = content_key("uploads", {name: file_hash(file) for name, file in named.items()})
            except OSError as error:
                raise unreadable_error(error, source) from None
            store.backend.write(f"{prefix}.used", b"")  # gc goes by this, for files that were there already
            wait_for_gc(store)
            present = set(store.backend.keys(prefix))
            wanted = {f"{prefix}/{name}": file for name, file in named.items()}
            missing = {place: file for place, file in wanted.items() if place not in present}
            if missing:
                show(Event("activity", f"Uploading {key}"))
                store.backend.upload(missing)
    except SourceChangedError:
        for place in missing:  # they are not what the prefix's hash stands for
            store.backend.delete(place)
        raise
    if missing:
        show(Event("line", f"Uploaded {counted(len(missing), 'file')} of {key} to {store.backend.uri(prefix)}"))
    return prefix
