"""Writes a registered version as a plain folder, whose logits need no temperature and no scale."""

import pkgutil
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
import torch
from mlflow.pyfunc.model import PythonModelContext

from textmill.data.profile import LINEAGE_FILE, PROFILE_FILE
from textmill.export.graph import require_same_logits, rescale_logits, write_graph
from textmill.jobs.records import Trial
from textmill.tasks.arrays import Tensors
from textmill.tasks.card import ModelCard
from textmill.tasks.head import last_layer_weights
from textmill.tasks.onnx_network import GRAPH_FILE, OnnxNetwork
from textmill.tasks.task import Serving, Task
from textmill.tasks.torch_network import TorchNetwork

_OF_THE_DATA = (LINEAGE_FILE, PROFILE_FILE, Trial.VALIDATION_OUTPUTS)


def write_hf(task: Task, card: ModelCard, source: Path, target: Path) -> ModelCard:
    """Write the version in `source` as transformers loads it, and return the new folder's card."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("onnx", *_OF_THE_DATA))
    factor, offset, plain = task.folded(card.with_onnx(None))
    if (factor, offset) != (1, 0):
        model = _load_network(task, card, source).model
        weight, *biases = last_layer_weights(model)
        with torch.no_grad():
            weight.mul_(factor)
            for bias in biases:
                bias.mul_(factor).add_(offset)
        if offset and not biases:  # a decoder's head has nowhere to keep it
            plain = replace(plain, options=plain.options | {"mean": offset})
        model.save_pretrained(target)
    plain.save(target)
    return plain


def write_onnx(task: Task, card: ModelCard, source: Path, target: Path) -> ModelCard:
    """Write the graph of the version in `source`, and return the new folder's card. `source` may be changed.

    A version that is served from a graph keeps it. Any other is exported in fp32, as int8 has not been judged.
    """
    if not card.onnx:
        _add_graph(task, card, source)
    factor, offset, plain = task.folded(card.with_onnx(card.onnx or "fp32"))
    if (factor, offset) != (1, 0):
        rescale_logits(source, factor, offset)
    shutil.copytree((source / GRAPH_FILE).parent, target)
    shutil.copy(source / "config.json", target)
    plain.save(target)
    return plain


def _load_network(task: Task, card: ModelCard, folder: Path) -> TorchNetwork:
    network: TorchNetwork = pkgutil.resolve_name(task.serving(card).network)(folder, asdict(card))
    network.model.cpu()
    return network


def _add_graph(task: Task, card: ModelCard, folder: Path) -> None:
    """Export the model in `folder`, and check the graph on inputs of other sizes than it was traced on."""
    network = _load_network(task, card, folder)
    serving = task.serving(card)
    example = _inputs_for(serving, network, folder, [1, 2])
    tensors = {name: torch.from_numpy(values) for name, values in example.items()}
    write_graph(network.model, network.tokenizer, tensors, card.max_length, folder)
    graph = OnnxNetwork(folder, asdict(card))
    for repeats in ([1], [1, 3, 4]):
        inputs = _inputs_for(serving, network, folder, repeats)
        found = graph(inputs)
        for name, expected in network(inputs).items():
            require_same_logits(torch.from_numpy(expected), torch.from_numpy(found[name]))


def _inputs_for(serving: Serving, network: TorchNetwork, folder: Path, repeats: list[int]) -> Tensors:
    """Return the batch that the registered model makes of its example, with the text repeated that often per row."""
    frame = pd.DataFrame(serving.example).iloc[[0] * len(repeats)]
    frame["text"] = [" ".join([text] * count) for text, count in zip(frame["text"], repeats, strict=True)]
    recorder = _Recorder(network)
    model = pkgutil.resolve_name(serving.model)(lambda folder, card: recorder)
    model.load_context(PythonModelContext({"model": str(folder)}, {}))
    model.answer(frame, serving.params)
    return recorder.inputs


class _Recorder:
    """A network that keeps the last batch that it was given."""

    def __init__(self, network: TorchNetwork) -> None:
        self._network = network
        self.tokenizer = network.tokenizer
        self.batch_size = network.batch_size
        self.inputs: Tensors = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        self.inputs = inputs
        return self._network(inputs)
