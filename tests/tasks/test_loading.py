from pathlib import Path

import pytest

from textmill.runtime.errors import UserError
from textmill.runtime.redaction import without_credentials
from textmill.tasks.loading import example_config, load_config


def config_file(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "reviews.yaml"
    path.write_bytes(text.encode(encoding))
    return path


def test_a_data_file_is_a_config_named_by_its_stem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config("my reviews.csv")
    assert (config.name, config.task, config.data.train) == ("my reviews", "classify", f"{tmp_path}/my reviews.csv")


@pytest.mark.parametrize(
    ("target", "name"),
    [("/d/shop/*.csv", "shop"), ("hf://stanfordnlp/imdb", "imdb"), ("s3://b/mail/", "mail"), ("/a@b.csv.gz", "a-b")],
)
def test_default_names(target, name):
    assert load_config(target).name == name


def test_paths_in_a_file_follow_the_file_and_those_in_overrides_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "project" / "base").mkdir(parents=True)
    path = config_file(tmp_path / "project", "data: {train: rows/*.csv}\nmodel: {name: base}")
    monkeypatch.chdir(tmp_path)
    config = load_config(path, ["data.test=*.tsv"])
    assert config.data.train == f"{tmp_path}/project/rows/*.csv"
    assert config.model.name == f"{tmp_path}/project/base"
    assert config.data.test == f"{tmp_path}/*.tsv"
    assert load_config(path, ["model.name=owner/model"]).model.name == "owner/model"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    path = config_file(tmp_path, "data:\r\n  train: é.csv\r\ntrain:\r\n  learning_rate: 2e-5\r\n", encoding)
    config = load_config(path)
    assert (Path(config.data.train).name, config.train.learning_rate) == ("é.csv", 2e-5)


@pytest.mark.parametrize("label", ["yes", "no", "007", "1", "true", "2024-01-01", "1:30", "1.10", "12e3456"])
def test_labels_stay_as_written(label):
    config = load_config("a.csv", [f"data.positive={label}", f"train.label_weights={{{label} : 2}}"])
    assert (config.data.positive, config.train.label_weights) == (label, {label: 2})


def test_freezing_tells_true_from_one_epoch():
    assert load_config("a.csv", ["model.freeze_backbone=true"]).model.freeze_backbone is True
    one = load_config("a.csv", ["model.freeze_backbone=1"]).model.freeze_backbone
    assert one == 1 and one is not True


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.epoch=2", "train.epoch is not a known key. Did you mean train.epochs?"),
        ("epochs=2", "Did you mean train.epochs?"),
        ("data.max_length=9", "Did you mean model.max_length?"),
        ("train.zzz=2", "The keys there are: epochs,"),
        ("train.batch_size=0", "train.batch_size should be greater than 0; it is 0."),
        ("train.batch_size=true", "train.batch_size should be a number"),
        ("train.learning_rate=nan", "train.learning_rate should be a finite number"),
        ("gate.metric=acuracy", "gate.metric is 'acuracy'. Choose one of 'accuracy'"),
        ("gate.floors.slot_f1=0.5", "A key of gate.floors is 'slot_f1'"),
        ("task=cluster", "task is 'cluster'. Choose one of 'classify'"),
        ("model=bert", "model should hold keys of its own"),
        ("name=a/b", "name can't hold"),
        ("sweep={model.max_length: [8, 16]}", "model.max_length can't be swept"),
        ("sweep.train.learning_rat=[1]", "Did you mean train.learning_rate?"),
        ("sweep.train.batch_size=[8, 0]", "sweep: train.batch_size should be greater than 0"),
        ("sweep.train.seed=[]", "at least 1 item"),
        (f"sweep.train.seed={list(range(101))}", "101 trials, and the limit is 100"),
        ("select.threshold={precision: 0.9, recall: 0.9}", "either a precision or a recall"),
        ("select.threshold=2", "select.threshold should be less than 1"),
        ("gate.confidence=95", "gate.confidence should be less than or equal to 0.999"),
        ("data.test=''", "data.test string should have at least 1 character"),
        ("train.epochs", "write it as key=value"),
    ],
)
def test_mistakes_name_the_key_and_the_cure(override, words):
    with pytest.raises(UserError) as error:
        load_config("a.csv", [override])
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("data:\n  train: a\n  train: b\n", "line 3: .*'train' stands twice"),
        ("data:\n\ttrain: a\n", "line 2: .*Indent with spaces"),
        ("", "should hold `key: value` lines"),
        ("name: x\n", "data is missing"),
    ],
)
def test_broken_files_name_the_line(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        load_config(config_file(tmp_path, text))


def test_every_shipped_config_is_valid():
    assert Path(load_config(example_config("sentiment")).data.train).is_file()
    imdb = load_config(Path(__file__).parents[2] / "examples" / "imdb.yaml")
    assert (imdb.model.max_length, imdb.data.train) == (512, "hf://stanfordnlp/imdb")
    with pytest.raises(UserError, match=r"The examples are: .*sentiment"):
        example_config("nope")


@pytest.mark.parametrize(
    "source",
    [
        "https://bob:SECRET@example.com/a.csv",
        "s3://key:abc/SECRET@bucket/a",
        "s3://b/a?X-Amz-Signature=SECRET",
        "gs://SECRET",
    ],
)
def test_unreadable_sources_and_credentials_are_refused_without_being_quoted(source):
    with pytest.raises(UserError, match=r"data\.train (starts with|holds a user)") as error:
        load_config(source)
    assert "SECRET" not in str(error.value)


def test_a_password_in_a_query_is_not_shown():
    assert (
        without_credentials("postgresql://u:p@db/x?user=u&password=SECRET&a=1")
        == "postgresql://db/x?user=u&password=…&a=1"
    )


def test_an_override_of_null_drops_what_the_file_says(tmp_path):
    text = "name: own\ndata: {train: a.csv}\ngate: {margin: 0.1}\nsweep: {train.seed: [1, 2]}"
    config = load_config(config_file(tmp_path, text), ["name=null", "gate=null", "sweep=null"])
    assert (config.name, config.gate.margin, config.sweep) == ("reviews", 0, {})


def test_a_nested_override_keeps_the_sections_other_keys(tmp_path):
    path = config_file(tmp_path, "name:\ndata: {train: ~a.csv}\ngate: {floors: {f1: 0.9}}")
    config = load_config(path, {"gate": {"margin": 0.01}})
    assert (config.gate.floors, config.gate.margin) == ({"f1": 0.9}, 0.01)
    assert (config.name, config.data.train) == ("reviews", f"{tmp_path}/~a.csv")
