"""Loads a model with a head for the data's labels. One that it has already is carried over by their names."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedModel, PreTrainedTokenizerBase

from textmill.data.labels import label_key
from textmill.runtime.progress import say
from textmill.training.pretrained import load_pretrained
from textmill.training.remote_code import is_trusted

_DEFAULT_INITIALIZER_RANGE = 0.02


def load_with_labels(
    kind: Any, folder: Path, tokenizer: PreTrainedTokenizerBase, labels: list[str], **settings: Any
) -> tuple[PreTrainedModel, frozenset[str]]:
    """Return what `load_pretrained` does, for a model with an output for each label."""
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: number for number, label in enumerate(labels)}}
    model, new_weights = load_pretrained(kind, folder, tokenizer, **names, **settings)
    return model, _match_head_to_labels(kind, model, folder, tokenizer, new_weights)


def last_layer_weights(model: PreTrainedModel) -> list[torch.nn.Parameter]:
    """Return the weights that give the logits. They are the head's even if they were kept, as rows may be new."""
    return [weight for _, layer in _layers_with_a_row_per_label(model)[-1:] for weight in layer.parameters()]


def _match_head_to_labels(
    kind: Any, model: PreTrainedModel, folder: Path, tokenizer: PreTrainedTokenizerBase, new_weights: frozenset[str]
) -> frozenset[str]:
    """Give each label the row that the model in `folder` has under its name, and new labels a new row.

    transformers goes by position, or drops the head if the number of labels differs. Return the names of the weights
    that are wholly new.
    """
    labels = _label_keys(model.config.id2label or {})
    stored_labels = _label_keys(AutoConfig.from_pretrained(folder, trust_remote_code=is_trusted()).id2label)
    # transformers calls labels without names LABEL_0, LABEL_1 and so on. They fit only data that is numbered alike.
    numbers = [label.removeprefix("label_") for label in stored_labels]
    if set(numbers) == set(labels):
        stored_labels = numbers
    layers = _layers_with_a_row_per_label(model)
    if labels == stored_labels or not layers:
        return new_weights

    name, layer = layers[-1]
    kept = {row: stored_labels.index(label) for row, label in enumerate(labels) if label in stored_labels}
    if not kept and f"{name}.weight" in new_weights:
        return new_weights
    with torch.random.fork_rng(devices=[]):
        stored, missing = load_pretrained(kind, folder, tokenizer)
    if f"{name}.weight" in missing:  # it has no head, or none for the labels of its config
        kept = {}
    with torch.no_grad():
        layer.weight.normal_(std=getattr(model.config, "initializer_range", _DEFAULT_INITIALIZER_RANGE))
        if layer.bias is not None:
            layer.bias.zero_()
        for key, weight in layer.named_parameters():
            weight[list(kept)] = stored.get_parameter(f"{name}.{key}")[list(kept.values())]
    say(f"The starting model's head knows {len(kept):,} of the {len(labels):,} labels by name")
    own = {f"{name}.{key}" for key, _ in layer.named_parameters()}
    return new_weights - own if kept else new_weights | own


def _label_keys(names: dict[int, str] | dict[str, str]) -> list[str]:
    """Return the key of each row's label."""
    return [label_key(str(name)) for _, name in sorted(names.items())]


def _layers_with_a_row_per_label(model: PreTrainedModel) -> list[tuple[str, torch.nn.Linear]]:
    """Return the linear layers with as many outputs as there are labels, by name. The last gives the logits."""
    return [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module.out_features == model.config.num_labels
    ]
