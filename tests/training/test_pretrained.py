"""Starting models that are not what they seem, and those that are unusual but sound."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from support.mill import QUICK
from support.rows import WORDS, make_rows
from support.tiny import make_trainer
from textmill import pipelines
from textmill.runtime.errors import UserError
from textmill.tasks.head import load_with_labels
from textmill.training.encoding import load_tokenizer
from textmill.training.pretrained import load_pretrained

VOCABULARY = {word: number for number, word in enumerate(["<s>", "<pad>", "</s>", "<unk>", *WORDS])}
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
IDS = {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
HALVES = {f"{half}_{key}": 2 for half in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
GEMMA = {**SMALL, **IDS, "num_key_value_heads": 1, "head_dim": 8, "max_position_embeddings": 64}
CONFIGS = {
    "bert": transformers.BertConfig(**SMALL, **IDS),
    "roberta": transformers.RobertaConfig(**SMALL, **IDS),
    "gpt2": transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2, **IDS),
    "bart": transformers.BartConfig(d_model=16, **HALVES, **IDS),
    "t5": transformers.T5Config(
        d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2, decoder_start_token_id=1, **IDS
    ),
    "gemma3": transformers.Gemma3Config(text_config=GEMMA, vision_config={**SMALL, "image_size": 32}),
}
TASK_HEADS = [
    ("bert", transformers.AutoModelForSequenceClassification),
    ("bert", transformers.AutoModel),
    ("bert", transformers.AutoModelForMaskedLM),
    ("gpt2", transformers.AutoModelForCausalLM),
    ("bart", transformers.AutoModelForSeq2SeqLM),
    ("t5", transformers.AutoModelForSeq2SeqLM),
]


def save(folder, family, kind=transformers.AutoModel, added=(), **settings):
    core = Tokenizer(models.WordLevel(VOCABULARY, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    special = {"eos_token": "</s>", "unk_token": "<unk>"} | ({} if family == "gpt2" else {"pad_token": "<pad>"})
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    model = kind.from_config(type(CONFIGS[family]).from_dict(CONFIGS[family].to_dict() | settings))
    model.save_pretrained(folder)
    return model


def load(kind, folder):
    return load_pretrained(kind, folder, load_tokenizer(folder))


def edit_config(folder, **settings):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | settings))


@pytest.mark.parametrize(("family", "kind"), TASK_HEADS)
def test_a_backbone_that_did_not_load_is_refused(tmp_path, family, kind):
    save(tmp_path, family)
    load(kind, tmp_path)
    file = tmp_path / "model.safetensors"
    save_file({f"_orig_mod.{name}": weight for name, weight in load_file(file).items()}, file, {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks \d+ of its \d+ weights.*names such as '_orig_mod\."):
        load(kind, tmp_path)


@pytest.mark.parametrize(("family", "kind"), TASK_HEADS)
@pytest.mark.parametrize(
    ("layers", "words"), [(3, "which they lack"), (1, "has no layer for"), (None, "has the shape")]
)
def test_so_is_a_config_that_does_not_fit(tmp_path, family, kind, layers, words):
    save(tmp_path, family)
    key = {"bert": "num_hidden_layers", "gpt2": "n_layer", "bart": "encoder_layers", "t5": "num_layers"}[family]
    edit_config(tmp_path, **({key: layers} if layers else {"vocab_size": 100}))
    with pytest.raises(UserError, match=f"doesn't fit its weights: .*{words}"):
        load(kind, tmp_path)


@pytest.mark.parametrize(("family", "kind"), TASK_HEADS)
def test_added_tokens_get_rows_and_the_others_keep_theirs(tmp_path, family, kind):
    before = save(tmp_path, family, added=["order number", "last week"]).get_input_embeddings().weight
    model, _ = load(kind, tmp_path)
    assert torch.equal(model.get_input_embeddings().weight[:-2], before)
    model.save_pretrained(tmp_path)
    ids = load_tokenizer(tmp_path)("last week", return_tensors="pt")["input_ids"]
    targets = {"labels": ids} if model.config.is_encoder_decoder else {}
    assert ids.max() == len(before) + 1
    assert load(kind, tmp_path)[0](input_ids=ids, **targets)[0].isfinite().all()


def test_a_tokenizer_of_another_model_is_refused(tmp_path):
    save(tmp_path, "bert", vocab_size=20)
    with pytest.raises(UserError, match=f"has {len(VOCABULARY)} tokens, but its embedding table only 20 rows"):
        load(transformers.AutoModel, tmp_path)


class LeavesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_bin_file_gives_its_weights_and_nothing_else(tmp_path, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = load_file(tiny_model / "model.safetensors")
    file = folder / "pytorch_model.bin"
    torch.save(weights, file)
    torch.testing.assert_close(dict(load(transformers.AutoModel, folder)[0].state_dict()), weights, rtol=0, atol=0)
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(UserError, match="Copy the model again"):
        load(transformers.AutoModel, folder)
    torch.save(weights | {"more": LeavesAFile(tmp_path / "ran")}, file)
    with pytest.raises(UserError, match="holds more than weights"):
        load(transformers.AutoModel, folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2", "bart", "t5"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Positive", "negative"], [2, 1]),
        (["praise", "neutral", "negative"], [3, 0]),
        (["positive", "other"], [0, 1]),
        (["LABEL_0", "LABEL_1"], [0, 0]),
    ],
)
def test_a_heads_rows_follow_the_names_of_the_labels(tmp_path, family, labels, expected):
    """Row n of the stored head is all n + 1, and a new row is near 0. The data has negative and positive."""

    def last_layer(model):
        return [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]

    stored = save(tmp_path, family, transformers.AutoModelForSequenceClassification, id2label=dict(enumerate(labels)))
    last_layer(stored).weight.data[:] = torch.arange(1, len(labels) + 1)[:, None]
    stored.save_pretrained(tmp_path)
    weight = last_layer(make_trainer(tmp_path).learner.model).weight
    assert weight.round().tolist() == [[value] * 16 for value in expected]


@pytest.mark.parametrize(("size", "expected"), [(2, [1, 2]), (1, [0, 0]), (3, [0, 0])])
def test_a_head_without_names_fits_only_the_same_numbers(tmp_path, size, expected):
    kind = transformers.AutoModelForSequenceClassification
    stored = save(tmp_path, "bert", kind, id2label={number: f"LABEL_{number}" for number in range(size)})
    stored.classifier.weight.data[:] = torch.arange(1, size + 1)[:, None]
    stored.save_pretrained(tmp_path)
    model, _ = load_with_labels(kind, tmp_path, load_tokenizer(tmp_path), ["0", "1"])
    assert model.classifier.weight[:, 0].round().tolist() == expected


@pytest.mark.parametrize("family", ["bart", "t5", "gpt2", "gemma3"])
def test_end_tokens_in_a_text_train_and_serve(mill, family):
    save(mill.folder / "start", family, added=["last week"])
    mill.write([(f"{text} {'</s> last week ' * (n % 3)}", label) for n, (text, label) in enumerate(make_rows(60))])
    mill.run({**QUICK, "model.name": mill.folder / "start"})
    texts = ["good </s> w1 </s>", "bad last week", "w2 </s> dull"]
    alone = [pipelines.predict("reviews/1", text)[0]["score"] for text in texts]
    assert [found["score"] for found in pipelines.predict("reviews/1", texts)] == pytest.approx(alone, abs=1e-5)
