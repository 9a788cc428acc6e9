import io
import json
import shutil
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import pytest

from support.mill import QUICK
from support.rows import make_rows
from textmill import pipelines
from textmill.config.schema import Model
from textmill.runtime.errors import UserError
from textmill.steps import base_model
from textmill.store.entries import file_hashes
from textmill.tracking.registry import Registry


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


def test_bin_weights_are_taken_only_if_there_are_no_others(mill, tmp_path, folder):
    def weights():
        fetched = base_model.fetch(pin(mill, tmp_path, name=str(folder)), mill.store, tmp_path, weights=True)
        return [path.name for path in fetched.iterdir() if path.suffix in (".bin", ".safetensors")]

    (folder / "pytorch_model.bin").touch()
    (folder / "training_args.bin").touch()
    assert weights() == ["model.safetensors"]
    (folder / "model.safetensors").unlink()
    assert weights() == ["pytorch_model.bin"]
    (folder / "pytorch_model.bin").unlink()
    with pytest.raises(UserError, match=r"neither model\.safetensors nor pytorch_model\.bin"):
        pin(mill, tmp_path, name=str(folder))


def test_a_gated_model_says_how_to_get_access(mill, tmp_path, monkeypatch):
    """The Hub describes a gated model to anyone, and refuses its files."""

    def refuse(*_, **__):
        raise huggingface_hub.errors.GatedRepoError("403", response=mock.Mock(headers={}))

    files = [SimpleNamespace(rfilename=name) for name in ("config.json", "model.safetensors")]
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: SimpleNamespace(siblings=files))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(UserError, match=r"acme/tiny is gated(.|\n)*Ask for access.*HF_TOKEN"):
        pin(mill, tmp_path, name="acme/tiny")


def test_sentencepiece_files_and_a_chat_template_reach_the_registered_model(mill, tmp_path):
    import sentencepiece
    from transformers import MarianConfig, MarianMTModel, MarianTokenizer

    texts = [text for text, _ in make_rows(120)]
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=pieces, vocab_size=40)
    (tmp_path / "both.spm").write_bytes(pieces.getvalue())
    reader = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue())
    vocabulary = {reader.id_to_piece(number): number for number in range(40)} | {"<pad>": 40}
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    files = [str(tmp_path / name) for name in ("both.spm", "both.spm", "vocab.json")]
    MarianTokenizer(*files, chat_template="{{ messages }}").save_pretrained(tmp_path / "start")
    halves = {f"{half}_{key}": 1 for half in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    ids = {"pad_token_id": 40, "decoder_start_token_id": 40, "eos_token_id": 2, "forced_eos_token_id": 2}
    MarianMTModel(MarianConfig(vocab_size=41, d_model=8, **halves, **ids)).save_pretrained(tmp_path / "start")

    mill.write([(text, f"{text} w1") for text in texts], header=("text", "target"))
    mill.run({**QUICK, "task": "seq2seq", "model.name": tmp_path / "start", "model.max_new_tokens": 2})
    folder = Registry(mill.environment).download("reviews", 1, "", tmp_path / "registered")
    assert {"source.spm", "target.spm", "chat_template.jinja"} <= {path.name for path in folder.iterdir()}
    assert isinstance(pipelines.predict("reviews/1", "w1 good")[0]["output"], str)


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
