"""Counts the operations of one layer's forward and backward pass in bf16. On a GPU each is about one kernel launch.

    python -m benchmarks.speed.launches

The count is the difference between models of four and of three layers. On a CPU, attention is torch's fused kernel
and dropout is off, since the CPU's own attention and dropout are made of other operations than a GPU's.
"""

from collections import Counter
from typing import Any

import pyarrow as pa
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from textmill.tasks.classify.model import Classifier
from textmill.training.fast.attention import kernels_for, padded_view
from textmill.training.fast.forward import PackedForward
from textmill.training.forward import Forward
from textmill.training.hardware import best_device

_WITHOUT_KERNEL = {"detach", "empty", "empty_like", "new_empty", "_unsafe_view"}
_CASTS = ("_to_copy", "_foreach_copy_")


class Counting(TorchDispatchMode):
    """Counts the operations that compute or copy something, by name."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name = operation.overloadpacket.__name__
        if not operation.is_view and name not in _WITHOUT_KERNEL:
            self.counts[name] += 1
        return operation(*arguments, **(options or {}))


def operations(family: str, layers: int, packed: bool) -> Counter[str]:
    """Return the operations of a classifier's forward and backward pass."""
    device = best_device()
    rate = 0.1 if device.type == "cuda" else 0.0
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": layers, "intermediate_size": 256}
    config = transformers.AutoConfig.for_model(
        family, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate, **sizes
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config).to(device).train()
    learner = Classifier(model, transformers.BertTokenizer())
    kernel = kernels_for(device, "bf16")[0] if device.type == "cuda" else padded_view
    forward = PackedForward(learner, kernel) if packed else Forward(learner)
    rows = pa.table({"input_ids": [[5] * 32] * 4, "length": [32] * 4, "labels": [0, 1] * 2})
    with Counting() as counting:
        learner.loss_sums(*forward(model, rows, "bf16")).backward()
    return counting.counts


def per_layer(family: str, packed: bool) -> tuple[int, int]:
    """Return the operations of one layer, and how many of them are casts."""
    counts = operations(family, 4, packed) - operations(family, 3, packed)
    return counts.total(), sum(counts[name] for name in _CASTS)


def main() -> None:
    """Print the counts of the stock model and of the fast path."""
    for family in ("bert", "modernbert"):
        stock, ours = (per_layer(family, packed) for packed in (False, True))
        print(f"{family}: {ours[0]} operations a layer, {ours[1]} of them casts; stock: {stock[0]} and {stock[1]}")


if __name__ == "__main__":
    main()
