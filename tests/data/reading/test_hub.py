import json
import os

import datasets
import huggingface_hub
import pytest

from textmill.data.columns import choose_columns
from textmill.data.reading import ReadOptions, offered_splits, read_table
from textmill.pipelines import check
from textmill.runtime.errors import TextmillError, UserError

FEATURES = datasets.Features({"text": datasets.Value("string"), "mood": datasets.ClassLabel(names=["neg", "pos"])})


def dataset(*labels):
    columns = {"text": [f"text {label}" for label in labels], "mood": list(labels)}
    return datasets.Dataset.from_dict(columns, features=FEATURES)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves every Hub name from a local folder, and records what was asked for."""
    dataset(1, 0).to_parquet(tmp_path / "repo" / "train.parquet")
    dataset(-1).to_parquet(tmp_path / "repo" / "test.parquet")
    requests = []

    def redirect(function):
        def call(path, name, revision, **more):
            requests.append((path, name, revision))
            return function(str(tmp_path / "repo"), cache_dir=str(tmp_path / "cache"), **more)

        monkeypatch.setattr(datasets, function.__name__, call)

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    redirect(datasets.load_dataset)
    redirect(datasets.load_dataset_builder)
    return requests


def test_lists_of_class_labels_become_names(tmp_path):
    features = datasets.Features({"labels": datasets.List(datasets.ClassLabel(names=["joy", "fear"]))})
    tagged = datasets.Dataset.from_dict({"labels": [[1, 0], [], None, [1]]}, features=features)
    tagged.save_to_disk(tmp_path / "saved")
    tagged.to_parquet(tmp_path / "a.parquet")
    for name in ("saved", "a.parquet"):
        table = read_table(str(tmp_path / name), ReadOptions())
        assert table.cells["labels"].to_pylist() == ['["fear", "joy"]', "[]", None, '["fear"]']


def test_a_saved_dataset(tmp_path, rows):
    dataset(1, 0, -1).save_to_disk(tmp_path)
    table = read_table(str(tmp_path), ReadOptions())
    assert rows(table) == [("text 1", "pos"), ("text 0", "neg"), ("text -1", None)]
    assert table.class_names == {"mood": ["neg", "pos"]}
    assert choose_columns(table, None, None) == ("text", "mood")
    assert offered_splits(str(tmp_path)) == set()
    assert rows(read_table(str(tmp_path / "*.arrow"), ReadOptions())) == rows(table)


def test_a_saved_dataset_dict(tmp_path, rows):
    datasets.DatasetDict(train=dataset(1), dev=dataset(0)).save_to_disk(tmp_path)
    assert offered_splits(str(tmp_path)) == {"validation"}
    assert rows(read_table(str(tmp_path), ReadOptions(), "validation")) == [("text 0", "neg")]
    with pytest.raises(UserError, match=r"no test split\. Its splits are: train, dev"):
        read_table(str(tmp_path), ReadOptions(), "test")


def test_an_incomplete_folder(tmp_path):
    dataset(1).save_to_disk(tmp_path)
    next(tmp_path.glob("*.arrow")).unlink()
    with pytest.raises(UserError, match="save_to_disk"):
        read_table(str(tmp_path), ReadOptions())


def test_parquet_written_by_datasets_keeps_its_class_names(tmp_path, rows):
    dataset(1, -1).to_parquet(tmp_path / "a.parquet")
    assert rows(read_table(str(tmp_path), ReadOptions())) == [("text 1", "pos"), ("text -1", None)]


@pytest.mark.parametrize(
    ("source", "asked"),
    [
        ("hf://acme/reviews", ("acme/reviews", None, None)),
        ("hf://datasets/acme/reviews/en@refs/pr/1", ("acme/reviews", "en", "refs/pr/1")),
    ],
)
def test_hub_data_sets(hub, rows, source, asked):
    assert offered_splits(source) == {"test"}
    assert rows(read_table(source, ReadOptions())) == [("text 1", "pos"), ("text 0", "neg")]
    assert rows(read_table(source, ReadOptions(), "test")) == [("text -1", None)]
    assert set(hub) == {asked}


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (datasets.exceptions.DatasetNotFoundError("no such"), UserError),
        (ConnectionError("down"), TextmillError),
    ],
)
def test_only_a_wrong_name_is_the_users_mistake(monkeypatch, failure, kind):
    def fail(**arguments):
        raise failure

    monkeypatch.setattr(datasets, "load_dataset_builder", fail)
    with pytest.raises(TextmillError, match="hf://acme/reviews") as raised:
        read_table("hf://acme/reviews", ReadOptions())
    assert raised.type is kind


def test_a_name_without_an_owner():
    with pytest.raises(UserError, match="hf://owner/dataset"):
        read_table("hf://imdb", ReadOptions())


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("index", ["dataset_dict.json", "train/state.json"])
def test_an_index_that_points_outside_its_folder_is_refused(tmp_path, index, absolute):
    dataset(0).save_to_disk(tmp_path / "other")
    datasets.DatasetDict(train=dataset(1)).save_to_disk(tmp_path / "saved")
    file = tmp_path / "saved" / index
    target = tmp_path / "other" if index == "dataset_dict.json" else next(tmp_path.glob("other/*.arrow"))
    name = str(target) if absolute else os.path.relpath(target, file.parent)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"splits": [name], "_data_files": [{"filename": name}]}))
    with pytest.raises(UserError, match="not an entry of the folder"):
        read_table(str(tmp_path / "saved"), ReadOptions())


def test_a_hub_name_can_give_one_split(hub, rows):
    source = "hf://acme/reviews/3.0.0:test@v2"
    assert offered_splits(source) == set()
    for role in ("train", "validation"):
        assert rows(read_table(source, ReadOptions(), role)) == [("text -1", None)]
    assert set(hub) == {("acme/reviews", "3.0.0", "v2")}
    with pytest.raises(UserError, match="Use one of: train, test"):
        read_table("hf://acme/reviews:dev", ReadOptions())


@pytest.mark.parametrize(
    ("source", "texts"),
    [
        ("hf://acme/reviews/extra.csv", ["extra of main"]),
        ("hf://datasets/acme/reviews@v2/extra.csv", ["extra of v2"]),
        ("hf://datasets/acme/reviews/extra.csv@v2", ["extra of v2"]),
        ("hf://acme/reviews/data/en/*.csv", ["a of main", "b of main"]),
        ("hf://acme/reviews/data/en", ["a of main", "b of main"]),
    ],
)
def test_a_hub_name_can_give_files(tmp_path, monkeypatch, save, source, texts):
    """From a real cache of the Hub."""
    for branch, commit in (("main", "a" * 40), ("v2", "b" * 40)):
        save(f"hub/datasets--acme--reviews/refs/{branch}", commit)
        for file in ("extra", "data/en/a", "data/en/b"):
            content = f"text,label\n{file.rpartition('/')[2]} of {branch},x\n"
            save(f"hub/datasets--acme--reviews/snapshots/{commit}/{file}.csv", content)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    assert [row["text"] for row in check(source).examples] == texts
    with pytest.raises(UserError, match=r"has no file absent\.csv"):
        check("hf://acme/reviews/absent.csv")
    with pytest.raises(UserError, match="leads out of its repository"):
        check("hf://acme/reviews/../../refs/main.txt")
