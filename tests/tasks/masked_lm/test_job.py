import ast
import math

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, BertForSequenceClassification, BertTokenizer

from support.exports import answer_by_readme
from support.rows import WORDS
from support.tiny import save_tiny_model
from textmill import pipelines
from textmill.jobs.records import Selection
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.masked_lm.masking import hidden_words
from textmill.tracking.registry import Registry


def lines(count):
    """Each repeats one word, so the context gives a hidden word away."""
    pairs = [(word, length) for word in WORDS[:30] for length in range(4, 24)]
    return [" ".join([pairs[n][0]] * pairs[n][1]) for n in np.random.default_rng(0).permutation(len(pairs))[:count]]


@pytest.fixture(scope="module")
def adapted(new_mill):
    """A first version, from a model whose mask token is not spelled [MASK]."""
    with pytest.MonkeyPatch.context() as patch:
        mill = new_mill(patch)
        start = save_tiny_model(mill.folder / "start")
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "<mask>", *WORDS]
        BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}, mask_token="<mask>").save_pretrained(start)
        (mill.folder / "notes.txt").write_text("\n".join(lines(400)))
        mill.config_file.write_text(
            "task: masked-lm\ndata: {train: notes.txt}\nmodel: {name: ./start, max_length: 16}\n"
            "train: {max_steps: 100, eval_steps: 100, batch_size: 16, learning_rate: 0.005, precision: fp32}"
        )
        result = mill.run()
        yield mill, result, Registry(mill.environment).download_by_uri("models:/reviews/1", mill.folder / "downloaded")


def test_the_first_version_beats_the_starting_model(adapted):
    mill, result, _ = adapted
    assert (result.decision, result.comparison.against) == ("promoted", "starting model")
    assert result.metrics["perplexity"] == pytest.approx(math.exp(result.metrics["loss"]))
    assert result.metrics["loss"] < result.comparison.other - 1
    assert result.truncated == 0
    assert "starting model" in mill.report_file.read_text()


def test_a_plain_folder_fills_a_mask(adapted, tmp_path):
    pipelines.export("reviews/1", tmp_path)
    (expected,) = pipelines.predict("reviews/1", "This is a [MASK].")
    assert answer_by_readme(tmp_path) == expected["masks"][0][0]["token"]


def test_predict_fills_masks_as_the_stock_model_does(adapted):
    texts = [f"{WORDS[0]} [MASK] {WORDS[0]} [MASK] {WORDS[0]}", f"[MASK] {WORDS[1]}"]
    predictions = pipelines.predict("reviews/1", texts, {"top_k": 3})
    model, loaded = AutoModelForMaskedLM.from_pretrained(adapted[2], output_loading_info=True)
    assert not loaded["missing_keys"] and not loaded["unexpected_keys"]
    tokenizer = AutoTokenizer.from_pretrained(adapted[2])
    for text, prediction in zip(texts, predictions, strict=True):
        inputs = tokenizer(text.replace("[MASK]", "<mask>"), return_tensors="pt")
        best = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id].softmax(1).topk(3)
        for mask, tokens, scores in zip(prediction["masks"], best.indices.tolist(), best.values.tolist(), strict=True):
            assert [fill["token"] for fill in mask] == tokenizer.convert_ids_to_tokens(tokens)
            assert [fill["score"] for fill in mask] == pytest.approx(scores, abs=1e-5)
            text = text.replace("[MASK]", mask[0]["token"], 1)
        assert prediction["text"] == text


def test_predict_agrees_with_evaluation(adapted):
    text = next(line for line in lines(400) if len(line.split()) < 12 and len(hidden_words(line)) == 1)
    ((start, end),) = hidden_words(text)
    card = ModelCard.load(adapted[2])
    model = get_task("masked-lm").model_class().open(adapted[2], card)
    outputs = model.infer(pa.table({"text": [text]}), card, "")
    (prediction,) = pipelines.predict("reviews/1", f"{text[:start]}[MASK]{text[end:]}", {"top_k": 1000})
    scores = {fill["token"]: fill["score"] for fill in prediction["masks"][0]}
    assert -math.log(scores[text[start:end]]) == pytest.approx(outputs["nats"][0], abs=1e-4)
    assert set(scores) == set(WORDS)


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ("good", {}, r"no \[MASK\] in 'good'"),
        ("good " * 20 + "[MASK]", {}, "23 tokens"),
        ("[MASK]", {"top_k": 0}, "top_k"),
    ],
)
def test_predict_refuses_what_it_cannot_fill(adapted, text, params, message):
    with pytest.raises(UserError, match=message):
        pipelines.predict("reviews/1", text, params)


def test_the_registered_code_imports_nothing_of_textmill(adapted):
    files = list((adapted[0].folder / "home").rglob("serving.py"))
    imported = [
        node.module for file in files for node in ast.walk(ast.parse(file.read_text())) if hasattr(node, "module")
    ]
    assert imported and not [name for name in imported if name.startswith("textmill")]


def test_a_classifier_starts_from_it_by_its_uri(adapted):
    mill, _, folder = adapted
    as_classifier = {"task": "classify", "name": "classes", "data.train": str(mill.data_file), "train.max_steps": 2}
    mill.select({**as_classifier, "model.name": "models:/reviews/1", "model.freeze_backbone": True})
    classifier = BertForSequenceClassification.from_pretrained(mill.job.load(Selection).uri)
    adapted_weights = AutoModelForMaskedLM.from_pretrained(folder).bert.encoder.state_dict()
    torch.testing.assert_close(classifier.bert.encoder.state_dict(), adapted_weights)


def test_a_challenger_with_another_tokenizer_is_judged_by_bits_on_the_same_words(adapted):
    mill, first, _ = adapted
    letters = sorted(set("".join(WORDS)))
    other = save_tiny_model(mill.folder / "letters", [*letters, *(f"##{letter}" for letter in letters)])
    second = mill.run({"model.name": str(other), "model.max_length": 64, "train.max_steps": 2, "select.metric": "loss"})
    assert (second.comparison.against, second.comparison.metric) == ("champion", "bits_per_byte")
    assert second.comparison.other == pytest.approx(first.metrics["bits_per_byte"])
    assert (second.decision, mill.aliases()["champion"]) == ("rejected", 1)
