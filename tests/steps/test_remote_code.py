"""A tiny model that comes with the code of its config, its network and its tokenizer."""

import contextlib
import json
import shutil
import sys

import pytest

from support.mill import QUICK
from textmill import pipelines
from textmill.runtime.errors import UserError
from textmill.training.encoding import load_tokenizer
from textmill.training.pretrained import load_pretrained

CODE = """
import os
from pathlib import Path

from transformers import BertConfig, BertForSequenceClassification, BertTokenizer


def note(what):
    Path(os.environ["NOTES"], what).touch()


note("imported")


class OwnConfig(BertConfig):
    model_type = "own"


class OwnTokenizer(BertTokenizer):
    def __call__(self, *arguments, **options):
        note("tokenized")
        return super().__call__(*arguments, **options)


class OwnClassifier(BertForSequenceClassification):
    config_class = OwnConfig

    def forward(self, input_ids, attention_mask=None, token_type_ids=None):
        note("trained" if self.training else "predicted")
        return super().forward(input_ids, attention_mask, token_type_ids)
"""


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """What of the model's code has run since the last call."""
    (folder := tmp_path / "notes").mkdir()
    monkeypatch.setenv("NOTES", str(folder))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path)  # so that what transformers adds to the path is undone too
    yield lambda: {path.unlink() or path.name for path in list(folder.iterdir())}
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        del sys.modules[name]


@pytest.fixture
def own_model(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "own.py").write_text(CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForSequenceClassification": "own.OwnClassifier"}
    for name, changes in {
        "config.json": {"model_type": "own", "auto_map": classes},
        "tokenizer_config.json": {
            "tokenizer_class": "OwnTokenizer",
            "auto_map": {"AutoTokenizer": [None, "own.OwnTokenizer"]},
        },
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    return folder


def test_it_runs_only_on_request_and_then_all_the_way_to_the_registered_model(mill, own_model, notes):
    settings = QUICK | {"model.name": str(own_model), "gate.enabled": False}
    with pytest.raises(UserError, match=r"needs its own Python code(.|\n)*model\.trust_remote_code"):
        mill.run(settings)
    assert notes() == set()

    mill.run(settings | {"model.trust_remote_code": True})
    assert notes() == {"imported", "tokenized", "trained", "predicted"}
    shutil.rmtree(own_model)
    shutil.rmtree(mill.environment.store)
    assert len(pipelines.predict("reviews", ["good", "bad"])) == 2
    assert notes() >= {"tokenized", "predicted"}

    mill.run(QUICK | {"gate.enabled": False})  # it tries to score the champion
    assert notes() == set()


def test_the_loaders_refuse_it_by_themselves(own_model, notes):
    from transformers import AutoModelForSequenceClassification

    with pytest.raises(UserError, match="custom code"):
        load_pretrained(AutoModelForSequenceClassification, own_model, tokenizer=None)
    with contextlib.suppress(UserError):  # transformers may do with a tokenizer of its own
        load_tokenizer(own_model)
    assert notes() == set()
