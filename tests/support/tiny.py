"""Real models, tiny and randomly initialised, and trainers over them."""

import dataclasses

import pyarrow as pa
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    BertConfig,
    BertModel,
    BertTokenizer,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)

from support.rows import CUES, WORDS, make_rows
from textmill.config.auto import ModelSize, choose
from textmill.config.schema import AUTO
from textmill.data.spec import Targets
from textmill.evaluation.metrics import score
from textmill.steps.train import runner
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.model import TrainSetup
from textmill.training.encoding import load_tokenizer
from textmill.training.trainer import Trainer

TARGETS = Targets(["negative", "positive"], "positive")
CARD = ModelCard("classify", 32, TARGETS.labels, TARGETS.positive)


def save_tiny_model(folder, words=WORDS, **settings):
    """Dropout is off, so that runs which split a batch differently can be compared."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.08}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(tokens), max_position_embeddings=64, **(sizes | still | settings))
    BertModel(config).save_pretrained(folder)
    return folder


def save_tiny_t5(folder, words):
    """It has no dropout. Its tokenizer asks for spaces to be cleaned up, as t5-small's may."""
    tokens = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in words)]
    vocab = [(token, -1.0) for token in tokens]
    T5Tokenizer(vocab=vocab, extra_ids=0, clean_up_tokenization_spaces=True).save_pretrained(folder)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    torch.manual_seed(0)
    config = T5Config(vocab_size=len(tokens), dropout_rate=0.0, decoder_start_token_id=0, **sizes)
    T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


def raw_rows(pairs):
    return pa.table({"text": [text for text, _ in pairs], "answer": [label for _, label in pairs]})


def recipe_of(config):
    """The config's recipe, with three epochs and the task's usual rate where it names none."""
    fixed = {key: value for key, value in config.train.fixed_defaults.items() if getattr(config.train, key) == AUTO}
    return runner.recipe_of(config, choose(config.train.model_copy(update=fixed), ModelSize(), rows=1, labels=0))


def make_trainer(model_folder, pairs=None, callbacks=None, freeze_backbone=False, lora=None, **train):
    """A trainer whose validation rows are its training rows."""
    config = get_task("classify").config(name="t", data={"train": "unused"}, train={"precision": "fp32", **train})
    task, tokenizer, raw = get_task("classify"), load_tokenizer(model_folder), raw_rows(pairs or make_rows(24))
    rows = task.model_class().encode(tokenizer, raw, CARD, "train")
    torch.manual_seed(1)
    learner = task.model_class().load(model_folder, tokenizer, CARD, TrainSetup(rows, config))

    def scorer(outputs):
        metrics = {name: metric for name, metric in task.metrics(TARGETS).all.items() if metric.on_validation}
        return score(metrics, task.statistics(outputs, raw, CARD, TARGETS))

    recipe = dataclasses.replace(recipe_of(config), freeze_backbone=freeze_backbone, lora=lora)
    return Trainer(learner, recipe, rows, rows, scorer, callbacks)


CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save_tiny_llama(folder, template=CHATML, kind=LlamaForCausalLM, **settings):
    """Its byte-level tokenizer spells any text, and has a token for each of `WORDS`. A turn doesn't end with `eos`."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    bytes_and_words = ByteLevelBPETokenizer()
    words = [*WORDS, *(f" {word}" for word in WORDS), *CUES, "user", "assistant", "system"]
    bytes_and_words.train_from_iterator(words, min_frequency=1, special_tokens=special, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bytes_and_words._tokenizer, eos_token=special[0])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 128}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
    ids = {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": None}
    torch.manual_seed(0)
    kind(kind.config_class(vocab_size=len(tokenizer), **(sizes | heads | ids | settings))).save_pretrained(folder)
    return folder
