import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest

from textmill.config.schema import Model
from textmill.runtime.errors import UserError
from textmill.steps import base_model
from textmill.store.entries import file_hashes


def pin(mill, tmp_path, **keys):
    scratch = tmp_path / f"scratch{len(list(tmp_path.iterdir()))}"
    scratch.mkdir()
    return base_model.pin(Model(**keys), mill.store, mill.environment, scratch)


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def test_a_folder_is_pinned_by_content_and_outlives_its_source(mill, tmp_path, folder):
    first = pin(mill, tmp_path, name=str(folder))
    (folder / "config.json").write_text((folder / "config.json").read_text() + " ")
    assert pin(mill, tmp_path, name=str(folder)).revision != first.revision
    shutil.rmtree(folder)
    assert (base_model.fetch(first, mill.store, tmp_path, weights=True) / "model.safetensors").is_file()


def test_later_steps_get_the_hub_commit_that_snapshot_saw(mill, tmp_path, tiny_model, monkeypatch):
    """A real Hub cache, in which the main branch moves on between the two steps."""
    repository = tmp_path / "hub" / "models--acme--tiny"
    for commit in ("a" * 40, "b" * 40):
        shutil.copytree(tiny_model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    files = [SimpleNamespace(rfilename=path.name) for path in tiny_model.iterdir()]
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: SimpleNamespace(siblings=files))
    base = pin(mill, tmp_path, name="acme/tiny")
    (repository / "refs" / "main").write_text("b" * 40)
    assert base.revision == base_model.fetch(base, mill.store, tmp_path, weights=True).name == "a" * 40


@pytest.mark.parametrize(("model_type", "limit"), [("bert", 64), ("roberta", 62)])
def test_max_length_defaults_to_the_limit_and_cannot_pass_it(mill, tmp_path, folder, model_type, limit):
    config = json.loads((folder / "config.json").read_text()) | {"model_type": model_type, "pad_token_id": 1}
    (folder / "config.json").write_text(json.dumps(config))
    assert pin(mill, tmp_path, name=str(folder)).max_length == limit
    with pytest.raises(UserError, match=f"takes at most {limit} tokens"):
        pin(mill, tmp_path, name=str(folder), max_length=limit + 1)


@pytest.mark.parametrize("name", ["nobody/nothing", "not a model!", "/no/such/folder", "models:/nothing/1"])
def test_an_unknown_model_is_the_users_mistake(mill, tmp_path, name):
    with pytest.raises(UserError, match=r"nothing|not a model|/no/such/folder"):
        pin(mill, tmp_path, name=name)


def test_pickled_weights_are_refused(mill, tmp_path, folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"no model\.safetensors"):
        pin(mill, tmp_path, name=str(folder))


@pytest.mark.parametrize("file", ["pytorch_model.bin", "../other/model.safetensors", "model-absent.safetensors"])
@pytest.mark.parametrize("place", ["model.safetensors.index.json", "config.json"])
def test_no_json_file_can_name_other_weights(tmp_path, folder, place, file):
    (folder / "pytorch_model.bin").touch()
    shutil.copytree(folder, tmp_path / "other")
    (folder / place).write_text(json.dumps({"weight_map": {"weight": file}, "transformers_weights": file}))
    with pytest.raises(UserError, match=f"keeps weights in '{file}'"):
        base_model.pin(Model(name=str(folder)), None, None, tmp_path)


def test_a_damaged_copy_is_made_again(mill, tmp_path, folder):
    base = pin(mill, tmp_path, name=str(folder))
    mill.store.backend.write(f"{mill.store.require(base.entry).prefix}/model.safetensors", b"damaged")
    assert pin(mill, tmp_path, name=str(folder)) == base
    assert file_hashes(base_model.fetch(base, mill.store, tmp_path, weights=True)) == file_hashes(folder)
