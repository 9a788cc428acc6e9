"""Registers a model that was trained elsewhere, so that the gate can hold new models against it."""

import os
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from mlflow.models import Model
from pydantic import BaseModel

from textmill.config.cluster import load_cluster
from textmill.config.overrides import Overrides, apply_overrides
from textmill.config.schema import Config, flattened
from textmill.data.profile import LINEAGE_FILE, PROFILE_FILE, Lineage, Profile
from textmill.data.spec import Targets
from textmill.jobs.records import PinnedModel, Rollout, Version
from textmill.pipelines.cluster.addresses import environment_of
from textmill.pipelines.commands.production import Production
from textmill.runtime.errors import UserError
from textmill.runtime.progress import announce
from textmill.runtime.text import listed
from textmill.steps import base_model
from textmill.store.entries import Store, content_key
from textmill.tasks import get_task
from textmill.tasks.card import CARD_FILE, ModelCard
from textmill.tasks.loading import load_config
from textmill.tracking.aliases import AliasManager
from textmill.tracking.events import current_user
from textmill.tracking.health import require_mlflow
from textmill.tracking.outages import mlflow_timeouts
from textmill.tracking.packaging import log_model
from textmill.tracking.registry import IDENTITY, Registry
from textmill.tracking.runs import RUN_DECISION, VERSION, Experiment
from textmill.training.remote_code import trusting_remote_code

_SOURCE_TAG = "textmill.imported_from"
_KEYS_OF_USE = (
    *("task", "select.threshold", "data.label_map", "data.positive", "data.text_pair", "data.prefix"),
    "data.system_prompt",
    *("model.max_length", "model.revision", "model.trust_remote_code", "model.num_beams", "model.max_new_tokens"),
)


class Imported(BaseModel):
    """A model that was registered, as `textmill import --json` prints it."""

    model: Version
    task: str
    labels: list[str]
    is_champion: bool
    deployment: Rollout | None = None
    """Set if it is the champion, and the profile says what serves it."""


def import_model(
    name: str,
    source: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    cluster: str | os.PathLike[str] | None = None,
) -> Imported:
    """Register a Hugging Face model as a version of `name`. It becomes the champion if there is none.

    `source` is a Hub id, a folder, or an `s3://` or `models:/` URI. `overrides` are config keys that say how it is
    used, such as `task`, `model.max_length` or `data.label_map`. Importing the same model again makes no new version.
    """
    given = flattened(apply_overrides({}, overrides))
    config = load_config("the import", given | {"name": name, "model.name": os.fspath(source)})
    if idle := [key for key in given if key not in _KEYS_OF_USE]:
        raise UserError(f"Leave out {listed(idle)}. An import takes only {listed(_KEYS_OF_USE, len(_KEYS_OF_USE))}.")
    profile = None if cluster is None else load_cluster(cluster)
    environment = environment_of(profile)
    with (
        mlflow_timeouts(environment),
        tempfile.TemporaryDirectory(prefix="textmill-import-") as folder,
        trusting_remote_code(config.model.trust_remote_code),
    ):
        require_mlflow(environment)
        scratch = Path(folder)
        registry = Registry(environment)
        announce(f"Loading {config.model.name}")
        pinned, files = _download(config, registry, scratch)
        if all((files / file).exists() for file in (CARD_FILE, LINEAGE_FILE, PROFILE_FILE)):  # textmill trained it
            card = ModelCard.load(files)
            if not (files / "onnx").is_dir():  # the graph comes along only from a registry or a local folder
                card = card.with_onnx(None)
            if idle := [key for key in given if key != "model.trust_remote_code"]:
                raise UserError(f"textmill has made this model, so it is copied as it is. Leave out {listed(idle)}.")
        else:
            card = _convert(config, pinned, files, scratch / "converted")
            files = scratch / "converted"
        version = _register(
            registry, config, content_key("versions", pinned.revision, asdict(card)), files, card, scratch
        )
        is_champion = _set_alias(registry, config, version)
        production = Production(registry, name, profile)
        rollout = None
        if is_champion:
            rollout = production.follow_champion()
        else:
            production.post_events()
    model = Version(name=name, version=version)
    return Imported(model=model, task=card.task, labels=card.labels, is_champion=is_champion, deployment=rollout)


def _download(config: Config, registry: Registry, scratch: Path) -> tuple[PinnedModel, Path]:
    """Return the source's revision, and a local folder with its files."""
    model = config.model
    if model.name.startswith("models:/"):
        model = model.model_copy(update={"name": str(_registered_folder(registry, model.name, scratch / "registered"))})
    store = Store.open(str(scratch / "store"))
    pinned = base_model.pin(model, store, registry.environment, scratch)
    files = base_model.fetch(pinned, store, scratch, weights=True)
    if (files / CARD_FILE).exists() and Path(model.name, "onnx").is_dir():
        shutil.copytree(Path(model.name, "onnx"), files / "onnx")
    return pinned, files


def _registered_folder(registry: Registry, uri: str, scratch: Path) -> Path:
    """Return the Hugging Face folder of a version that textmill or `mlflow.transformers` logged. It runs no code."""
    name, version = registry.resolve(uri)
    if registry.identity_of(name, version):
        return registry.download(name, version, "", scratch)
    registry.download_model(name, version, scratch)
    flavors = Model.load(str(scratch)).flavors
    if "transformers" not in flavors or not (scratch / "model").is_dir():
        raise UserError(
            f"{uri} has the flavors {listed(flavors)}, and no weights that mlflow.transformers saved.\n"
            "Load the model, save it and its tokenizer with save_pretrained, and import that folder."
        )
    shutil.copytree(scratch / "components" / "tokenizer", scratch / "model", dirs_exist_ok=True)
    return scratch / "model"


def _convert(config: Config, pinned: PinnedModel, files: Path, target: Path) -> ModelCard:
    """Write the model to `target` as textmill would have, with a lineage that says "unknown", and return its card."""
    from textmill.training.encoding import load_tokenizer  # it loads torch

    task = get_task(config.task)
    card = ModelCard(config.task, pinned.max_length, trust_remote_code=pinned.trust_remote_code)
    if not task.is_importable:
        raise UserError(f"The models of {config.task} have heads of textmill's own, so only those can be imported.")
    loaded = task.model_class().load(files, load_tokenizer(files), card)
    if loaded.new_weights:
        lacking = listed(sorted(loaded.new_weights), 2)
        raise UserError(
            f"{config.model.name} is not trained for the task {config.task}: it lacks {lacking}.\n"
            "Name its own task with --set task=TASK. To start a training from it, name it in model.name instead."
        )
    card = task.imported_card(card, config, loaded.model.config.to_dict())
    loaded.name_outputs(card)
    loaded.model.save_pretrained(target)
    loaded.tokenizer.save_pretrained(target)
    Lineage.unknown().save(target / LINEAGE_FILE)
    targets = Targets(card.labels, card.positive, options=card.options)
    profile = Profile(rows=0, classes={}, median_characters=0, targets=targets)
    (target / PROFILE_FILE).write_text(profile.model_dump_json(), encoding="utf-8")
    return card


def _register(registry: Registry, config: Config, identity: str, files: Path, card: ModelCard, scratch: Path) -> int:
    """Return the version with this identity, which is logged in a run of its own if it is new."""
    if found := registry.with_identity(config.name, identity):
        return int(found.version)
    announce("Registering the model")
    tags = {_SOURCE_TAG: config.model.name}
    run = Experiment(registry.environment, config.name).open({IDENTITY: identity}, tags)
    try:
        serving = get_task(card.task, card.options).serving(card)
        model_id = log_model(run, config.name, identity, [files], card, serving, scratch)
        version = int(registry.register(config.name, model_id, run.id, identity, tags).version)
    except BaseException as error:
        run.record_failure(str(error) or type(error).__name__, "FAILED")
        run.close("FAILED")
        raise
    run.set_tags({VERSION: version, RUN_DECISION: "imported"})
    run.name_after(version, "imported")
    run.close("FINISHED")
    return version


def _set_alias(registry: Registry, config: Config, version: int) -> bool:
    """Make the version the champion if there is none, and else the challenger. Return whether it is the champion."""
    reason = f"Imported from {config.model.name}."
    with AliasManager(registry, config.name).exclusive() as aliases:
        if aliases.champion is None:
            aliases.promote(version, reason, current_user())
        elif aliases.champion != version:
            aliases.keep_champion(version, "imported", reason)
        return aliases.champion == version
