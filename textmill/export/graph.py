"""Writes a model as an ONNX graph, and quantizes one."""

import contextlib
import logging
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from tokenizers import Tokenizer

from textmill.runtime.errors import UserError
from textmill.runtime.text import one_line
from textmill.tasks.onnx_network import GRAPH_FILE, TOKENIZER_FILE
from textmill.training.learner import Batch

_OPSET = 20
_TOLERANCE = 1e-3  # of the largest logit; summing in another order moves one by about 1e-6
_LARGEST_FILE = 2 * 10**9  # of a protobuf; a larger graph keeps its weights in a second file


def write_graph(model: torch.nn.Module, tokenizer: Any, example: Batch, max_length: int, folder: Path) -> None:
    """Write a model's graph and its tokenizer under `folder`. It is traced on `example`, and takes any size."""
    if not tokenizer.is_fast:
        raise refusal("its tokenizer has no tokenizer.json")
    (folder / GRAPH_FILE).parent.mkdir(parents=True)
    _write_tokenizer(tokenizer, max_length, folder / TOKENIZER_FILE)
    inputs = {name: _two_or_more(tensor) for name, tensor in example.items()}
    logits = _Logits(model).eval()
    sizes = {name: dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO) for name, tensor in inputs.items()}
    with _quietly(), _plain_attention(model), torch.no_grad():
        try:
            program = torch.onnx.export(
                logits,
                kwargs={"inputs": inputs},
                input_names=list(inputs),
                output_names=list(logits(inputs)),
                dynamic_shapes={"inputs": sizes},
                opset_version=_OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise refusal(f"torch can't trace it ({one_line(str(error.__cause__ or error), 160)})") from error
    assert program
    graph = program.model_proto
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input, *graph.graph.output):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    _save(graph, folder)


def quantize(source: Path, target: Path) -> None:
    """Write the graph under `source` to `target` with int8 weights. It then takes one row at a time.

    Activations are scaled by the range of the whole batch, so in a larger one a row's answer would depend on the rest.
    """
    (target / GRAPH_FILE).parent.mkdir(parents=True)
    shutil.copy(source / TOKENIZER_FILE, target / TOKENIZER_FILE)
    graph = onnx.load(source / GRAPH_FILE)
    del graph.graph.value_info[:]  # the quantizer transposes weights, and then trips over their old shapes
    for value in (*graph.graph.input, *graph.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    with _quietly():
        quantize_dynamic(
            graph,
            target / GRAPH_FILE,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # with all 8 bits, sums overflow on CPUs without VNNI, and answers would vary by node
            use_external_data_format=graph_bytes(source) > _LARGEST_FILE,
        )


def rescale_logits(folder: Path, factor: float, offset: float) -> None:
    """Make the graph under `folder` put out its `logits` times `factor`, plus `offset`."""
    graph = onnx.load(folder / GRAPH_FILE)
    for node in graph.graph.node:
        node.output[:] = ["raw_logits" if name == "logits" else name for name in node.output]
    for name, value in {"logits_factor": factor, "logits_offset": offset}.items():
        graph.graph.initializer.append(onnx.helper.make_tensor(name, onnx.TensorProto.FLOAT, [], [value]))
    graph.graph.node.append(onnx.helper.make_node("Mul", ["raw_logits", "logits_factor"], ["scaled_logits"]))
    graph.graph.node.append(onnx.helper.make_node("Add", ["scaled_logits", "logits_offset"], ["logits"]))
    for file in list(folder.glob(f"{GRAPH_FILE}*")):  # onnx would append to a file of weights
        file.unlink()
    _save(graph, folder)


def require_same_logits(expected: torch.Tensor, found: torch.Tensor) -> None:
    """Raise UserError unless a graph's logits are those of its model."""
    if not torch.allclose(found, expected, atol=_TOLERANCE * max([1, *expected.abs().flatten().tolist()])):
        raise refusal(f"the graph's logits are off by {float((found - expected).abs().max()):.1e}")


def graph_bytes(folder: Path) -> int:
    """Return the size of the graph under `folder`, with its weights."""
    return sum(file.stat().st_size for file in folder.glob(f"{GRAPH_FILE}*"))


def refusal(cause: str) -> UserError:
    """Return the error that says why a model can't be exported."""
    return UserError(
        f"This model can't be exported to ONNX: {cause}.\n"
        "Serve it on torch by leaving out export.format, which trains nothing again, or start from an encoder such as "
        "a BERT."
    )


class _Logits(torch.nn.Module):
    """A model that takes one dict, and returns only its logits."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Batch) -> Batch:
        return {name: values for name, values in self.model(**inputs).items() if name.endswith("logits")}


def _save(graph: onnx.ModelProto, folder: Path) -> None:
    is_large = sum(len(weight.raw_data) for weight in graph.graph.initializer) > _LARGEST_FILE
    onnx.save(graph, folder / GRAPH_FILE, save_as_external_data=is_large, location="model.onnx.data")


def _two_or_more(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, doubled along each axis of size 1. Tracing would fix such an axis to that size."""
    return tensor.repeat([2 if size == 1 else 1 for size in tensor.shape])


def _write_tokenizer(tokenizer: Any, max_length: int, file: Path) -> None:
    """Write a tokenizer.json that pads and truncates as transformers was told to."""
    plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    plain.enable_truncation(max_length, direction=tokenizer.truncation_side)
    plain.enable_padding(
        direction=tokenizer.padding_side,
        pad_id=tokenizer.pad_token_id,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=tokenizer.pad_token,
    )
    plain.save(str(file))


@contextlib.contextmanager
def _plain_attention(model: Any) -> Iterator[None]:
    """Have the model compute attention by plain products. torch's fused operator exports to a larger, slower graph."""
    before = model.config._attn_implementation
    model.base_model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.base_model.set_attn_implementation(before)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's and the quantizer's advice, on which no user can act."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
