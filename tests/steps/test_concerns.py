"""The chosen recipe, and the warnings that stand beside the verdict."""

import string
import types

import pytest
import yaml

from support.mill import QUICK
from support.rows import make_rows
from support.tiny import make_trainer, save_tiny_model
from textmill import pipelines
from textmill.evaluation.metrics import Metric
from textmill.jobs.records import Point, Tokens, Trial
from textmill.pipelines.cli.output import print_check, print_result
from textmill.steps.concerns import still_improving
from textmill.training.encoding import load_tokenizer
from textmill.training.tokenizer_fit import measure_fit

ENGLISH = "the parcel came late and the box was wet so we want our money back"


@pytest.fixture
def pretrained_model(tmp_path):
    """A tiny backbone that has seen other rows. The recipe is one for fine-tuning: it spares the embeddings."""
    folder = save_tiny_model(tmp_path / "pretrained")
    trainer = make_trainer(folder, make_rows(400, seed=1), epochs=3, batch_size=16, learning_rate=0.01)
    trainer.train()
    trainer.model.base_model.save_pretrained(folder)
    return folder


def test_with_no_train_key_it_chooses_a_recipe_and_shows_it(mill, pretrained_model, capsys):
    config = yaml.safe_load(mill.config_file.read_text())
    config["model"]["name"] = str(pretrained_model)
    del config["train"]
    mill.config_file.write_text(yaml.safe_dump(config))
    found = pipelines.check(mill.config_file)
    print_check(found)
    result = mill.run()
    printed = capsys.readouterr()
    shown = "learning rate 0.0005, 0.025 for the head, a layer decay of 0.5, 20 epochs, a patience of 3 evaluations"
    assert found.recipes == [result.recipe]
    assert shown in printed.out
    assert shown in printed.err
    assert shown in mill.report_file.read_text()
    for run in mill.runs():
        params = {key: run.data.params[f"train.{key}"] for key in ("learning_rate", "head_learning_rate", "patience")}
        assert params == {"learning_rate": "0.0005", "head_learning_rate": "0.025", "patience": "3"}
    assert mill.job.load(Trial, 0).evaluations[0].step == 3 * -(-result.rows["train"] // 32)
    assert result.concerns == []
    assert result.metrics["accuracy"] > 0.9
    assert mill.snapshot() == "unchanged"


def test_a_model_that_is_worse_than_a_baseline_says_so_beside_its_verdict(mill, capsys):
    result = mill.run(QUICK | {"gate.enabled": False})
    (concern,) = result.concerns
    assert concern.startswith("The model is worse than the TF-IDF baseline: f1 is")
    assert "remove train.learning_rate, train.epochs, train.max_steps" in concern
    assert result.warnings[0] == concern
    print_result(mill.run(QUICK | {"gate.enabled": False}), as_json=False, require_promotion=False)
    assert "\nWarning: The model is worse than" in capsys.readouterr().out
    assert concern in mill.report_file.read_text().partition("</header>")[0]
    description = mill.runs()[0].data.tags["mlflow.note.content"]
    assert description.split("\n\n")[1].startswith("**Warning:** The model is worse")
    assert description.count("is worse than") == 1


@pytest.mark.parametrize(
    ("scores", "warns"),
    [
        ([(0.3, 3.6), (0.42, 3.2), (0.46, 3.07)], True),
        ([(0.3, 3.6), (0.455, 3.2), (0.46, 3.07)], False),  # the score has levelled off
        ([(0.7, 0.6), (0.8, 0.5), (0.83, 0.52)], False),  # the loss doesn't agree
        ([(0.938, 0.229), (0.909, 0.204), (0.951, 0.208)], False),  # nor does it here: it has been lower
        ([(0.83, 0.5), (0.7, 0.7), (0.835, 0.4)], False),  # it only came back
        ([(0.5, 1.0), (0.9, 0.3), (0.8, 0.2)], False),
        ([(float("nan"), 2.0), (0.5, 1.0), (0.8, 0.5)], True),
        ([(0.5, 1.0)], False),
    ],
)
def test_a_model_that_was_still_improving_says_so(scores, warns):
    points = [Point(step=step, values={"f1": f1, "loss": loss}) for step, (f1, loss) in enumerate(scores, 1)]
    best = max(reversed(points), key=lambda point: point.values["f1"]).step
    result = Trial(key="", evaluations=points, best_step=best, curves=[], hardware={})
    metrics = {"f1": Metric(None), "loss": Metric(None, higher_is_better=False)}
    concern = still_improving(result, "f1", metrics, types.SimpleNamespace(epochs=3))
    assert bool(concern) == warns
    assert not warns or concern.endswith("at step 3. Set train.epochs to 6.")


@pytest.fixture(scope="module")
def english_model(tmp_path_factory):
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = [*dict.fromkeys(ENGLISH.split()), *letters, *(f"unused{number}" for number in range(1000))]
    return save_tiny_model(tmp_path_factory.mktemp("english"), words)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (ENGLISH, None),
        (f"@someone {ENGLISH.upper()}! Order XK-20931, https://example.com/zq/vrt #qzx", None),
        ("il pacco è arrivato tardi e la scatola era bagnata", "it cuts a word into"),
        ("посылка пришла поздно", "100% of the tokens are unknown"),
        ("包裹来晚了。箱子是湿的。", "100% of the tokens are unknown"),
    ],
)
def test_a_tokenizer_fits_only_its_own_language(english_model, text, fault):
    found = measure_fit(load_tokenizer(english_model), [text] * 100).fault()
    assert found is None if fault is None else found.startswith(fault)


def test_a_tokenizer_that_does_not_fit_names_a_multilingual_model(mill, english_model, capsys):
    words = {"positive": "ottimo prodotto davvero", "negative": "pessimo acquisto purtroppo"}
    mill.write([(f"{text} {number}", label) for number in range(100) for label, text in words.items()])
    keys = QUICK | {"model.name": english_model}
    mill.tokenize(keys)
    assert "such as FacebookAI/xlm-roberta-base" in capsys.readouterr().err
    result = mill.run(keys)
    (concern,) = mill.job.load(Tokens).concerns
    assert result.cache == {"tokenize": "hit"}
    assert concern in result.concerns
    assert concern in result.warnings
