import ast
import html
import math
import re

import numpy as np
import pyarrow as pa
import pytest
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

from support.exports import answer_by_readme
from textmill import pipelines
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tracking.registry import Registry

WORDS = ["perché", "città", "così", "più", "caffè", "lunedì", "però", "virtù"]


def prose(lines, seed=0):
    random = np.random.default_rng(seed)
    return "".join(f"{' '.join(random.choice(WORDS, 9))}\n" for _ in range(lines))


@pytest.fixture(scope="module")
def trained(new_mill):
    with pytest.MonkeyPatch.context() as patch:
        mill = new_mill(patch)
        (mill.folder / "book.txt").write_bytes(prose(600).encode("cp1252"))
        mill.config_file.write_text(
            "task: causal-lm\ndata: {train: book.txt}\n"
            "model: {scratch: {n_layer: 1, n_head: 2, n_embd: 32, block_size: 24, dropout: 0}}\n"
            "train: {max_steps: 120, batch_size: 10, learning_rate: 0.01, precision: fp32}"
        )
        result = mill.run()
        folder = Registry(mill.environment).download_by_uri("models:/reviews/1", mill.folder / "downloaded")
        yield mill, result, folder, mill.report_file.read_text(encoding="utf-8")


def test_the_first_version_beats_character_frequencies(trained):
    _, result, _, _ = trained
    assert (result.decision, result.comparison.against) == ("promoted", "character frequency model")
    loss = result.metrics["loss"]
    assert loss < 1
    assert result.metrics["perplexity"] == pytest.approx(math.exp(loss))
    assert result.metrics["bits_per_character"] == pytest.approx(loss / math.log(2))
    assert result.metrics["bits_per_byte"] < result.metrics["bits_per_character"]


def test_a_plain_folder_continues_a_text_and_onnx_is_refused(trained, tmp_path):
    pipelines.export("reviews/1", tmp_path / "plain")
    assert answer_by_readme(tmp_path / "plain").split()[-2] in ("perché", "città", "così")
    with pytest.raises(UserError, match="Use --format hf"):
        pipelines.export("reviews/1", tmp_path / "graph", "onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["plain"]


def test_the_report_shows_samples_with_their_accents(trained):
    samples = re.findall(r'<span class="prompt">.+?</span>(.*?)</pre>', trained[3], re.DOTALL)
    assert [len(html.unescape(sample)) for sample in samples] == [240] * 3
    assert all({"perché", "città", "così"} & set(sample.split()) for sample in samples)


def test_greedy_predictions_are_the_tokens_that_evaluation_finds_likeliest(trained):
    folder, prompt = trained[2], "perché cit"
    (prediction,) = pipelines.predict("reviews/1", f"\n{prompt}", {"temperature": 0.0, "max_new_tokens": 3})
    assert prediction == {"text": "\nperché città ", "continuation": "tà "}
    model_class, rows = get_task("causal-lm").model_class(), pa.table({"text": [prompt + "tà "]})
    card = ModelCard.load(folder)
    losses = model_class.open(folder, card).infer(rows, card, "")["losses"][0]
    inputs = AutoTokenizer.from_pretrained(folder)(prediction["text"], return_tensors="pt")["input_ids"]
    with torch.no_grad():
        likeliest = AutoModelForCausalLM.from_pretrained(folder)(inputs).logits[0, :-1].log_softmax(1).max(1).values
    assert losses[-3:] == pytest.approx(-likeliest[-3:].numpy(), abs=1e-5)


def test_predict_follows_its_parameters(trained):
    def continued(*prompts, **params):
        return [row["continuation"] for row in pipelines.predict("reviews/1", prompts, {"max_new_tokens": 40} | params)]

    state = torch.get_rng_state()
    assert continued("più", seed=1) == continued("", "più", seed=1)[1:] != continued("più", seed=2)
    assert torch.equal(state, torch.get_rng_state())
    assert continued("più", top_k=1, seed=3) == continued("più", temperature=0.0)
    assert [len(text) for text in continued("", "così " * 50, "€ <unk>", temperature=50.0)] == [40] * 3
    for name in ("temperature", "top_k", "seed", "max_new_tokens"):
        with pytest.raises(UserError, match=f"{name} is -1"):
            continued("più", **{name: -1.0 if name == "temperature" else -1})


def test_the_registered_code_imports_nothing_of_textmill(trained):
    trees = [ast.parse(file.read_text()) for file in (trained[0].folder / "home").rglob("serving.py")]
    imported = [node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert imported and not [name for name in imported if name.startswith("textmill")]


def test_a_pretrained_challenger_is_judged_by_bits_per_byte_on_text_that_the_champion_has_not_seen(trained):
    mill, start = trained[0], trained[0].folder / "gpt"
    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    GPT2Tokenizer(vocab={token: number for number, token in enumerate(tokens)}, merges=[]).save_pretrained(start)
    sizes = {"n_layer": 1, "n_head": 1, "n_embd": 16, "n_positions": 32, "bos_token_id": 256, "eos_token_id": 256}
    GPT2LMHeadModel(GPT2Config(vocab_size=257, **sizes)).save_pretrained(start)
    # New text at the start moves the test split back into what the champion validated on.
    (mill.folder / "book.txt").write_text(prose(400, seed=1) + prose(600), encoding="utf-8")
    second = mill.run({"model.scratch": None, "model.name": str(start), "train.max_steps": 2, "select.metric": "loss"})
    assert (second.comparison.against, second.comparison.metric) == ("champion", "bits_per_byte")
    assert second.comparison.rows == trained[1].rows["test"] < second.rows["test"]
    assert (second.decision, mill.aliases()["champion"]) == ("rejected", 1)
    assert "starting model" in mill.report_file.read_text(encoding="utf-8")
