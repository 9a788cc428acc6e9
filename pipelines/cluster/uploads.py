"""Copies a config's local data and model to the store, where pods can read them."""

from collections.abc import Callable
from pathlib import Path

from textmill.base_model import model_files
from textmill.config.schema import Config
from textmill.data.reading.sources import source_files, source_root, unreadable
from textmill.pipelines.cluster.compiling import local_inputs
from textmill.progress import Event
from textmill.store.entries import Store, content_key, file_hash
from textmill.wording import counted


def with_inputs_uploaded(config: Config, store: Store, show: Callable[[Event], None]) -> Config:
    """`config` with `s3://` in place of each local path. Files keep their names, which the reader goes by."""
    for key, source in local_inputs(config).items():
        section, leaf = key.split(".")
        files = model_files(config.model, Path(source)) if section == "model" else source_files(source)
        root = source_root(source)
        named = {file.relative_to(root).as_posix(): file for file in files}
        try:
            prefix = content_key("uploads", {name: file_hash(file) for name, file in named.items()})
        except OSError as error:
            raise unreadable(error, source) from None
        present = set(store.backend.keys(prefix))
        if missing := {f"{prefix}/{name}": file for name, file in named.items() if f"{prefix}/{name}" not in present}:
            show(Event("activity", f"Uploading {key}"))
            store.backend.upload(missing)
            show(Event("line", f"Uploaded {counted(len(missing), 'file')} of {key} to {store.backend.uri(prefix)}"))
        rest = "" if Path(source) == root else Path(source).relative_to(root).as_posix()
        changed = getattr(config, section).model_copy(update={leaf: f"{store.backend.uri(prefix)}/{rest}"})
        config = config.model_copy(update={section: changed})
    return config
