"""A team brings the model that it has, and scores versions on rows of its own."""

import json
import shlex

import mlflow
import pytest
import transformers
from typer.testing import CliRunner

from support.mill import QUICK
from support.rows import make_rows
from support.tiny import make_trainer
from textmill import pipelines
from textmill.pipelines.cli import app
from textmill.runtime.errors import UserError

NAMES = {"data.label_map": {"LABEL_0": "negative", "LABEL_1": "positive"}}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, tiny_model):
    """A good classifier whose labels have transformers' default names."""
    trainer = make_trainer(tiny_model, make_rows(400, seed=7), epochs=3, batch_size=16, learning_rate=0.01)
    trainer.train()
    trainer.model.config.id2label = {0: "LABEL_0", 1: "LABEL_1"}
    folder = tmp_path_factory.mktemp("theirs")
    trainer.model.save_pretrained(folder)
    trainer.learner.tokenizer.save_pretrained(folder)
    return folder


def test_an_imported_model_is_served_and_a_weak_challenger_loses_to_it(mill, theirs):
    imported = pipelines.import_model("reviews", theirs, NAMES)
    assert (imported.model.version, imported.is_champion, imported.labels) == (1, True, ["negative", "positive"])
    assert pipelines.import_model("reviews", theirs, NAMES) == imported
    texts = [text for text, _ in make_rows(6)]
    own = transformers.pipeline("text-classification", str(theirs))(texts)
    assert [row["score"] for row in pipelines.predict("reviews", texts)] == pytest.approx([row["score"] for row in own])

    weak = mill.run(QUICK)
    assert (weak.decision, weak.comparison.other > 0.95) == ("rejected", True)
    assert "its training rows are unknown" in weak.reason
    assert not any("Drift" in warning for warning in weak.warnings)

    sample = mill.write([*make_rows(200, seed=3), *make_rows(20)], "sample.csv")
    before = pipelines.status("reviews").versions
    scores = pipelines.evaluate("reviews@champion", sample, against="reviews/2")
    assert (scores.rows, scores.decision, scores.metrics["accuracy"] > 0.95) == (220, "promoted", True)
    assert 200 <= scores.comparison.rows < 210
    assert "reviews/2 was trained or selected on" in scores.warnings[1]
    assert pipelines.status("reviews").versions == before

    printed = CliRunner().invoke(app, ["evaluate", "reviews/2", sample, "--against", "reviews"]).stdout
    assert "Against reviews version 1, it would be rejected." in printed
    copied = CliRunner().invoke(app, ["import", "copy", "models:/reviews/2", "--json"]).stdout
    assert json.loads(copied)["model"] == {"name": "copy", "version": 1}
    assert pipelines.predict("copy", texts) == pipelines.predict("reviews/2", texts)


def test_labels_under_other_names_get_their_map_printed(mill, theirs):
    pipelines.import_model("reviews", theirs)
    with pytest.raises(UserError, match="doesn't know the labels 'negative', 'positive'") as refusal:
        pipelines.evaluate("reviews", mill.data_file)
    _, option = shlex.split(str(refusal.value).splitlines()[0].partition("run with ")[2])
    scores = pipelines.evaluate("reviews", mill.data_file, [option])
    assert (scores.positive, scores.metrics["f1"] > 0.95) == ("positive", True)
    only_negative = mill.write(make_rows(20, ["negative"]), "negative.csv")
    assert pipelines.evaluate("reviews", only_negative, [option]).metrics["accuracy"] > 0.9

    second = pipelines.import_model("reviews", theirs, NAMES)
    assert (second.is_champion, mill.aliases()) == (False, {"champion": 1, "challenger": 2})
    for key in ("train.epochs", "gate.must_pass", "data.max_eval_rows"):
        with pytest.raises(UserError, match=f"Leave out '{key}'"):
            pipelines.evaluate("reviews", mill.data_file, [f"{key}=1"])
    with pytest.raises(UserError, match="copied as it is"):
        pipelines.import_model("copy", "models:/reviews/1", NAMES)
    lists = mill.write([(text, '["negative", "positive"]') for text, _ in make_rows(20)], "lists.csv")
    with pytest.raises(UserError, match="several labels per row, while the model gives one"):
        pipelines.evaluate("reviews/2", lists)


def test_a_model_that_mlflow_transformers_registered_is_imported(mill, theirs):
    pipeline = transformers.pipeline("text-classification", str(theirs))
    mlflow.transformers.save_model(pipeline, mill.folder / "saved", pip_requirements=[])
    mill.mlflow.create_registered_model("production")
    mill.mlflow.create_model_version("production", str(mill.folder / "saved"))
    with pytest.raises(UserError, match="First `textmill import` it"):
        pipelines.evaluate("production/1", mill.data_file)
    pipelines.import_model("reviews", "models:/production/1", NAMES)
    assert pipelines.evaluate("reviews", mill.data_file).metrics["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data.label_map": {"LABEL_0": "LABEL_1"}}, "have the same name"),
        ({"data.label_map": {"LABEL0": "negative"}}, "renames 'LABEL0', but the model's labels are 'LABEL_0'"),
        ({"train.epochs": 2}, "Leave out 'train.epochs'"),
        (["task=seq2seq", "data.prefix=translate: "], "If the text has a colon, put it in quotes"),
        ({"select.threshold": 0.3}, "Set data.positive to one of the model's labels"),
        ({"select.threshold": "best_f1"}, "no rows to fit on"),
        ({"task": "masked-lm"}, "is not trained for the task masked-lm"),
        ({"task": "intent-slot"}, "heads of textmill's own"),
    ],
)
def test_what_cannot_be_imported_is_refused_and_registers_nothing(mill, theirs, keys, message):
    with pytest.raises(UserError, match=message):
        pipelines.import_model("reviews", theirs, keys)
    assert not mill.mlflow.search_registered_models()


def test_a_backbone_without_a_head_is_no_classifier(mill, tiny_model):
    with pytest.raises(UserError, match=r"lacks 'classifier.bias'"):
        pipelines.import_model("reviews", tiny_model)


def test_a_decoder_without_a_head_is_no_language_model(mill, tiny_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    shape = {"n_layer": 1, "n_head": 1, "n_embd": 8, "vocab_size": len(tokenizer), "tie_word_embeddings": False}
    transformers.GPT2Model(transformers.GPT2Config(**shape)).save_pretrained(mill.folder / "theirs")
    tokenizer.save_pretrained(mill.folder / "theirs")
    with pytest.raises(UserError, match=r"lacks 'lm_head.weight'"):
        pipelines.import_model("reviews", mill.folder / "theirs", {"task": "causal-lm"})


@pytest.mark.parametrize("task", ["masked-lm", "causal-lm", "seq2seq"])
def test_a_language_model_is_imported_and_scored(mill, tiny_model, task):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model, eos_token="[SEP]")
    size = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    if task == "masked-lm":
        model = transformers.BertForMaskedLM.from_pretrained(tiny_model)
    elif task == "causal-lm":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, **size))
    else:
        config = transformers.T5Config(num_layers=1, d_model=8, d_ff=8, num_heads=1, decoder_start_token_id=0, **size)
        model = transformers.T5ForConditionalGeneration(config)
    model.save_pretrained(mill.folder / "theirs")
    tokenizer.save_pretrained(mill.folder / "theirs")
    pipelines.import_model("reviews", mill.folder / "theirs", {"task": task, "model.max_length": 16})
    rows = mill.write(make_rows(30), "rows.csv", header=("text", "target"))
    scores = pipelines.evaluate("reviews", rows, {"data.text": "text"})
    assert 3 < scores.metrics["loss"] < 7  # about the logarithm of the vocabulary's size
