"""Pins the model that training starts from, so that every step and retry sees the same files."""

import contextlib
import fnmatch
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from textmill.config.auto import ModelSize
from textmill.config.schema import Model
from textmill.data.changing_sources import SourceChangedError, file_states, require_unchanged, retry_if_changed
from textmill.data.profile import LINEAGE_FILE
from textmill.data.sources import open_source
from textmill.jobs.records import PinnedModel
from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.progress import warn
from textmill.store.entries import Store, content_key, file_hash

_PEEK_SECONDS = 3
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes", "*.spm", "*.tiktoken", "*.jinja", LINEAGE_FILE]
_CODE = ["*.py"]
_HEADS = "heads.safetensors"  # of a model whose heads are textmill's own
# The files of each format of weights, by its main file. The first format that a model has is taken.
_WEIGHTS = {
    "model.safetensors": ["model.safetensors", "model-*.safetensors", "model.safetensors-*.safetensors"],
    "pytorch_model.bin": ["pytorch_model.bin", "pytorch_model-*.bin"],
}
# These number their positions from the padding id upwards.
_OFFSET_POSITIONS = {
    "roberta",
    "xlm-roberta",
    "xlm-roberta-xl",
    "camembert",
    "mpnet",
    "longformer",
    "data2vec-text",
}


def pin(model: Model, store: Store, environment: Environment, scratch: Path) -> PinnedModel:
    """Return the model that the config names, fixed to one revision.

    A model that is not on the Hub is copied into the store, since steps share no disk.
    """
    if length := model.scratch_length():
        return PinnedModel(name="a new model", revision="", entry=None, max_length=length)
    if model.name.startswith(("models:/", "s3://")) or Path(model.name).is_absolute():
        return retry_if_changed(lambda folder: _pin_in_store(model, store, environment, folder), scratch / "pinned")
    config_file, revision = _pin_on_hub(model)
    return _pinned_model(model, revision, None, config_file)


def peek_size(model: Model) -> ModelSize | None:
    """Return the size of a model in a folder or on the Hub, without pinning it. Return None if that is not at hand."""
    from huggingface_hub import try_to_load_from_cache

    if model.scratch_length():
        return ModelSize()
    if model.name.startswith(("models:/", "s3://")):
        return None
    try:
        if Path(model.name).is_absolute():
            config_file = Path(model.name, "config.json")
        elif isinstance(cached := try_to_load_from_cache(model.name, "config.json", revision=model.revision), str):
            config_file = Path(cached)
        else:
            config_file, _ = _pin_on_hub(model, _PEEK_SECONDS)
        return ModelSize.of(_read_json(model.name, config_file))
    except Exception:  # a run explains what is wrong with the model
        return None


def _pin_in_store(model: Model, store: Store, environment: Environment, scratch: Path) -> PinnedModel:
    """Copy a registered model, an `s3://` prefix or a local folder into the store, keyed by its files' hashes."""
    if model.name.startswith("models:/"):
        from textmill.tracking.registry import Registry  # it loads MLflow

        folder = Registry(environment).download_by_uri(model.name, scratch / "registered")
    elif model.name.startswith("s3://"):
        with open_source(model.name, scratch / "downloaded") as local:
            folder = Path(local)
    else:
        folder = Path(model.name)

    with require_unchanged(model.name, lambda: file_states(model_files(model, folder))):
        _require_own_weights(model.name, folder)
        hashes = {path.name: file_hash(path) for path in model_files(model, folder)}
        key = content_key("bases", hashes)
        base = _pinned_model(model, key.split("/")[1], key, folder / "config.json")

    def copy(target: Path) -> None:
        for name, expected in hashes.items():
            if not (folder / name).exists():
                raise SourceChangedError(model.name)
            shutil.copyfile(folder / name, target / name)
            if file_hash(target / name) != expected:
                raise SourceChangedError(model.name)

    store.ensure(key, scratch, copy)
    return base


def _pinned_model(model: Model, revision: str, entry: str | None, config_file: Path) -> PinnedModel:
    """Check the model's config.json, and return its record."""
    config = _read_json(model.name, config_file)
    if "auto_map" in config and not model.trust_remote_code:
        from transformers import CONFIG_MAPPING

        if str(config.get("model_type")) not in CONFIG_MAPPING:
            raise UserError(
                f"model.name: {model.name} needs its own Python code, which would run with your credentials.\n"
                "If you have read it and trust it, set model.trust_remote_code to true, and model.revision too "
                "for a model on the Hub."
            )
    return PinnedModel(
        name=model.name,
        revision=revision,
        entry=entry,
        max_length=_max_length(model, config),
        trust_remote_code=model.trust_remote_code,
        size=ModelSize.of(config),
    )


def model_files(model: Model, folder: Path) -> list[Path]:
    """Return the files in `folder` that the model needs.

    That leaves out optimizer states and the same weights in other formats, which can be many times the model.
    """
    if not (folder / "config.json").is_file():
        raise UserError(f"model.name: {model.name} has no config.json. Name a folder that save_pretrained wrote.")
    patterns = _small_files(model.trust_remote_code) + _WEIGHTS[_weights_file(model.name, _names(folder))]
    return sorted({path for pattern in [*patterns, _HEADS] for path in folder.glob(pattern)})


def fetch(base: PinnedModel, store: Store, scratch: Path, *, weights: bool) -> Path:
    """Return a local folder with the pinned model's config and tokenizer, and its weights if asked.

    For a model that is trained from scratch, the folder is empty.
    """
    if not base.revision:
        return Path(tempfile.mkdtemp(dir=scratch))
    if base.entry:
        small = [name for name in store.require(base.entry).files if not name.endswith((".safetensors", ".bin"))]
        return store.fetch(base.entry, scratch, None if weights else small)
    from huggingface_hub import snapshot_download

    def download(patterns: list[str]) -> Path:
        with _explaining_gate(base.name):
            folder = snapshot_download(
                base.name, revision=base.revision, allow_patterns=patterns, ignore_patterns="*/*"
            )
        return Path(folder)

    folder = download(_small_files(base.trust_remote_code))
    if weights:
        for patterns in _WEIGHTS.values():
            download(patterns)
            if any(fnmatch.filter(_names(folder), pattern) for pattern in patterns):
                break
        _require_own_weights(base.name, folder)
    return folder


def _small_files(with_code: bool) -> list[str]:
    return _SMALL_FILES + _CODE if with_code else _SMALL_FILES


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir()]


@contextlib.contextmanager
def _explaining_gate(name: str) -> Iterator[None]:
    """Turn the Hub's refusal of a gated model into a UserError that says how to get access."""
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except GatedRepoError:
        raise UserError(
            f"model.name: {name} is gated, and this account has no access to it.\n"
            "Ask for access on the model's page on the Hugging Face Hub. Then set HF_TOKEN to a token of that account "
            "which may read gated models; on a cluster, put it in the Secret that the profile's hub_secret names."
        ) from None


def _pin_on_hub(model: Model, timeout: float = 30) -> tuple[Path, str]:
    """Return the model's local config.json and its commit. If the Hub can't be reached, the cache answers."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    with_revision = f" with the revision {model.revision!r}" if model.revision else ""
    unknown = (
        f"model.name: there is no model {model.name!r}{with_revision} on the Hugging Face Hub, and no such folder.\n"
        "Check the spelling. A private or gated model needs HF_TOKEN."
    )
    try:
        with _explaining_gate(model.name):
            info = hub.model_info(model.name, revision=model.revision, timeout=timeout)
    except UserError:
        raise
    except HFValidationError:
        raise UserError(unknown) from None
    except Exception as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            raise UserError(unknown) from None
        cached = hub.try_to_load_from_cache(model.name, "config.json", revision=model.revision)
        if not isinstance(cached, str):
            kind = UserError if hub.constants.HF_HUB_OFFLINE else TextmillError
            raise kind(
                f"model.name: {model.name!r} is not a folder and not in the local cache, and the Hub can't be "
                f"reached ({type(error).__name__}).\nCheck the name, the network and HF_HUB_OFFLINE."
            ) from error
        if not hub.constants.HF_HUB_OFFLINE:
            warn(f"The Hub can't be reached, so the cached revision of {model.name} is used.")
        return Path(cached), Path(cached).parent.name

    names = [file.rfilename for file in info.siblings or []]
    if "config.json" not in names:
        raise UserError(f"model.name: {model.name} has no config.json, so it is no transformers model. Name another.")
    _weights_file(model.name, names)
    # By the branch's name, so that the cache learns which commit it is and can answer when offline.
    with _explaining_gate(model.name):
        config_file = Path(hub.hf_hub_download(model.name, "config.json", revision=model.revision))
    return config_file, config_file.parent.name


def _weights_file(name: str, files: list[str]) -> str:
    """Return the main file of the format in which a model with these files has its weights, or raise UserError."""
    for main in _WEIGHTS:
        if main in files or f"{main}.index.json" in files:
            return main
    raise UserError(
        f"model.name: {name} has neither {' nor '.join(_WEIGHTS)}.\n"
        "Load the model once, save it with save_pretrained, and name that folder."
    )


def _require_own_weights(name: str, folder: Path) -> None:
    """Raise UserError if the index or the config names weights other than the folder's own files.

    transformers would load whatever file they name, even outside the folder.
    """
    main = _weights_file(name, _names(folder))
    index = folder / f"{main}.index.json"
    shards = _read_json(name, index).get("weight_map", {}).values() if index.exists() else []
    named_in_config = _read_json(name, folder / "config.json").get("transformers_weights") or ""
    named = {str(file) for file in [*shards, named_in_config]}
    for file in named - {""}:
        is_own = "/" not in file and any(fnmatch.fnmatchcase(file, form) for form in [*_WEIGHTS[main], index.name])
        if not (is_own and (folder / file).is_file()):
            raise UserError(
                f"model.name: {name} keeps weights in {file!r}, which is not one of its own weight files.\n"
                "Copy the model again, or save it with save_pretrained."
            )


def _read_json(name: str, file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise UserError(f"model.name: the {file.name} of {name} is not valid JSON ({error}).") from None


def _max_length(model: Model, config: dict[str, Any]) -> int:
    """Return model.max_length or its default, within the number of positions that the model has."""
    config = config | (config.get("text_config") or {})
    limit: int | None = config.get("max_position_embeddings") or config.get("n_positions")
    if limit and config.get("model_type") in _OFFSET_POSITIONS:
        limit -= (config.get("pad_token_id") or 0) + 1
    if model.max_length is None:
        return min(model.default_length, limit or model.default_length)
    if limit and model.max_length > limit:
        raise UserError(
            f"model.max_length is {model.max_length}, but {model.name} takes at most {limit} tokens. "
            f"Set it to {limit} or less."
        )
    return model.max_length
