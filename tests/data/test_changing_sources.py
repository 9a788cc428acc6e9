"""A writer replaces all of a source just after the reader has read its first file."""

import pytest

from support.rows import make_rows
from textmill import pipelines
from textmill.config.schema import Model
from textmill.data import changing_sources, reading
from textmill.data.reading import formats
from textmill.runtime.errors import TextmillError
from textmill.steps import base_model
from textmill.store.entries import Store, file_hashes
from textmill.store.folder import FolderBackend
from textmill.store.s3 import S3Backend


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(changing_sources, "PAUSES", (0, 0))


def write(backend, edition):
    """Every edition has the same sizes."""
    for part in range(2):
        rows = [("text", "label"), *((f"{edition} {text}", label) for text, label in make_rows(30, seed=part))]
        backend.write(f"mail/{part}.csv", "\n".join(map(",".join, rows)).encode())


def after_each_call(monkeypatch, owner, name, actions):
    original, actions = getattr(owner, name), iter(actions)

    def call(*arguments):
        try:
            return original(*arguments)
        finally:
            next(actions, lambda: None)()

    monkeypatch.setattr(owner, name, call)


@pytest.mark.parametrize(
    ("place", "path"), [("folder", "mail"), ("folder", "mail/*.csv"), ("folder", "mail/0.csv"), ("s3", "mail")]
)
def test_the_new_edition_is_read_whole(request, tmp_path, monkeypatch, capsys, place, path):
    backend = S3Backend(f"s3://{request.getfixturevalue('bucket')}") if place == "s3" else FolderBackend(tmp_path)
    write(backend, "old")
    old = pipelines.check(backend.uri(path)).fingerprint
    after_each_call(monkeypatch, formats, "with_path_details", [lambda: write(backend, "new")])
    meanwhile = pipelines.check(backend.uri(path)).fingerprint
    assert old != meanwhile == pipelines.check(backend.uri(path)).fingerprint
    assert capsys.readouterr().err.count("changed while it was read") == 1


def test_train_and_test_are_of_one_moment(tmp_path, monkeypatch):
    write(backend := FolderBackend(tmp_path), "old")
    arguments = backend.uri("mail/0.csv"), {"data.test": backend.uri("mail/1.csv")}
    after_each_call(monkeypatch, formats, "with_path_details", [lambda: None, lambda: write(backend, "new")])
    assert pipelines.check(*arguments) == pipelines.check(*arguments)


def test_a_file_that_vanishes_is_no_error(tmp_path, monkeypatch):
    write(backend := FolderBackend(tmp_path), "old")
    after_each_call(monkeypatch, reading, "open_documents", [lambda: backend.delete("mail/1.csv")])
    assert pipelines.check(backend.uri("mail")).rows == 30


def test_a_source_that_never_rests_is_refused(tmp_path, monkeypatch):
    write(backend := FolderBackend(tmp_path), "old")
    after_each_call(monkeypatch, formats, "with_path_details", [lambda: write(backend, "new")] * 99)
    with pytest.raises(TextmillError, match=f"{tmp_path}/mail changed while it was read. Run again when"):
        pipelines.check(backend.uri("mail"))


@pytest.mark.parametrize("calls", [0, 1])
def test_a_model_is_stored_under_the_key_of_what_was_copied(tmp_path, monkeypatch, calls):
    def save(edition):
        for name in ("config.json", "model.safetensors"):
            FolderBackend(tmp_path).write(f"model/{name}", f'{{"edition": {edition}}}'.encode())

    save(1)
    after_each_call(monkeypatch, base_model, "file_hash", [lambda: None] * calls + [lambda: save(2)])
    store, model = Store.open(str(tmp_path / "store")), Model(name=str(tmp_path / "model"))
    base = base_model.pin(model, store, None, tmp_path / "1")
    assert store.require(base.entry).files == file_hashes(tmp_path / "model")
    assert base == base_model.pin(model, store, None, tmp_path / "2")
