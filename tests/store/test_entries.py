import json
import os
import time
from pathlib import Path

import pytest

from textmill.runtime.errors import TextmillError, UserError
from textmill.store.entries import DamagedEntryError, Store


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    in_s3 = request.param == "s3"
    return Store.open(f"s3://{request.getfixturevalue('bucket')}/some/prefix/" if in_s3 else str(tmp_path / "store"))


def folder_with(path, content):
    (path / "sub").mkdir(parents=True)
    (path / "sub" / "file").write_text(content)
    return path


def test_an_entry_comes_back_with_its_files_and_facts(store, tmp_path):
    assert store.find("things/a") is None
    store.add("things/a", folder_with(tmp_path / "in", "one"), {"rows": 3})
    assert store.find("things/a").facts == {"rows": 3}
    assert (store.fetch("things/a", tmp_path) / "sub" / "file").read_text() == "one"


def test_the_first_writer_wins_and_the_second_leaves_nothing(store, tmp_path):
    first = store.add("things/a", folder_with(tmp_path / "1", "one"))
    assert store.add("things/a", folder_with(tmp_path / "2", "two")) == first
    assert set(store.backend.keys("things")) == {"things/a/manifest.json", f"{first.prefix}/sub/file"}


def test_files_without_a_manifest_do_not_count(store, tmp_path):
    store.add("things/a", folder_with(tmp_path / "in", "one"))
    store.backend.delete("things/a/manifest.json")
    assert store.find("things/a") is None


@pytest.mark.parametrize(
    "damage", [lambda backend, key: backend.write(key, b"two"), lambda backend, key: backend.delete(key)]
)
def test_a_damaged_entry_is_noticed_and_can_be_rebuilt(store, tmp_path, damage):
    source = folder_with(tmp_path / "in", "one")
    damage(store.backend, f"{store.add('things/a', source).prefix}/sub/file")
    with pytest.raises(DamagedEntryError, match="file is missing or doesn't match"):
        store.fetch("things/a", tmp_path)
    store.add("things/a", source)
    assert store.find_intact("things/a", tmp_path) is not None


def test_an_entry_is_built_only_if_it_is_absent_or_damaged(store, tmp_path):
    def build(folder):
        folder_with(folder, "one")
        return {"rows": 3}

    entry, was_there = store.ensure("things/a", tmp_path / "1", build)
    assert (entry.facts, was_there) == ({"rows": 3}, False)
    assert store.ensure("things/a", tmp_path / "2", None) == (entry, True)
    store.backend.write(f"{entry.prefix}/sub/file", b"two")
    assert store.ensure("things/a", tmp_path / "3", build)[1] is False
    assert (store.fetch("things/a", tmp_path / "4") / "sub" / "file").read_text() == "one"


def test_a_listing_has_sizes_and_times(store):
    store.backend.write("things/a", b"one")
    store.backend.write("things-too/b", b"")
    (found,) = store.backend.listing("things")
    assert (found.key, found.size) == ("things/a", 3)
    assert found.modified == pytest.approx(time.time(), abs=600)
    assert {found.key for found in store.backend.listing("")} == {"store.json", "things/a", "things-too/b"}


def test_a_manifest_cannot_point_outside_the_store(store):
    manifest = {"format": 1, "key": "things/a", "writer": "w", "files": {"../../../secret": "0"}}
    store.backend.write("things/a/manifest.json", json.dumps(manifest).encode())
    assert store.find("things/a") is None


def test_a_newer_format_is_refused(store):
    store.backend.write("store.json", b'{"format": 2}')
    with pytest.raises(UserError, match=r"has format 2.*Upgrade textmill"):
        Store.open(store.backend.uri(""))


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TextmillError, match=f"Can't write to the store in {tmp_path}/file/store"):
        Store.open(str(tmp_path / "file" / "store"))


@pytest.mark.parametrize("key", ["../outside", "things/../../outside", "/outside", "", "things\\..\\..\\outside"])
def test_no_key_reaches_outside_the_store(store, tmp_path, key):
    backend = store.backend
    for call in (
        lambda: backend.read(key),
        lambda: backend.write(key, b""),
        lambda: backend.create(key, b""),
        lambda: backend.upload({key: Path(__file__)}),
        lambda: backend.download("things", [key], tmp_path),
        lambda: backend.delete(key),
        lambda: store.find(key),
    ):
        with pytest.raises(ValueError, match="outside the store"):
            call()


def test_removing_a_damaged_entry_spares_another_writers_files(store, tmp_path):
    store.backend.write(f"{store.add('things/a', folder_with(tmp_path / 'in', 'one')).prefix}/sub/file", b"two")
    store.backend.write("things/a/another/file", b"on its way")
    assert store.find_intact("things/a", tmp_path) is None
    assert list(store.backend.keys("things")) == ["things/a/another/file"]


def test_a_folders_files_and_their_names_reach_the_disk_before_the_manifest(tmp_path, monkeypatch):
    store, synced, fsync = Store.open(str(tmp_path / "store")), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.append(os.fstat(file).st_ino)))
    entry = store.add("things/a", folder_with(tmp_path / "in", "one"))
    file, manifest = Path(store.uri(entry), "sub/file"), tmp_path / "store/things/a/manifest.json"
    before = synced[: synced.index(manifest.stat().st_ino)]
    assert {path.stat().st_ino for path in (file, *file.parents[:5])} <= set(before)
    assert synced[-1] == manifest.parent.stat().st_ino
