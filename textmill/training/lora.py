"""LoRA: small adapters train beside the frozen layers of a pretrained model, and are merged into them at the end."""

from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from textmill.runtime.errors import UserError
from textmill.training.learner import Learner
from textmill.training.recipe import Lora


class Adapters:
    """Gives each pretrained linear layer of a learner's base model an adapter, and freezes all but those and the head.

    peft puts them inside the model, which keeps its class. So the learner and the fast path call it as before.
    """

    def __init__(self, learner: Learner, lora: Lora, precision: str) -> None:
        from peft import LoraConfig, LoraModel  # slow to import

        self._model: Any = learner.model
        head = [weight for weight in learner.head() if weight.requires_grad]
        layers = _layers_to_adapt(learner)
        if not layers:
            raise UserError("The model has no linear layers that LoRA could adapt. Set model.lora to false.")
        config = LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha,  # type: ignore[arg-type]
            lora_dropout=lora.dropout,
            target_modules=list(layers),
            fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
        )
        self._tuner = LoraModel(self._model, config, "default")
        for weight in head:
            weight.requires_grad_(True)
        if precision == "bf16":  # autocast would round them at every step anyway
            for layer in layers.values():
                layer.to(torch.bfloat16)

    def trained_weights(self) -> dict[str, torch.Tensor]:
        """Return the adapters' and the head's weights by name."""
        return {name: weight.detach() for name, weight in self._model.named_parameters() if weight.requires_grad}

    def merge(self, trained_weights: dict[str, torch.Tensor]) -> None:
        """Make the model an ordinary one in fp32 that computes what these trained weights do. It ends on the CPU."""
        self._model.to("cpu", torch.float32)
        self._model.load_state_dict(trained_weights, strict=False)
        self._tuner.merge_and_unload()


def is_adapted(layer: nn.Module) -> bool:
    """Return whether a layer has an adapter, so that its `weight` is not all that it applies."""
    return hasattr(layer, "base_layer")


def _layers_to_adapt(learner: Learner) -> dict[str, nn.Module]:
    """Return the base model's pretrained linear layers by name, less the one that gives each token's logit."""
    base: Any = learner.model.base_model
    inside = set(base.modules()) - {base.get_output_embeddings()}
    head = set(learner.head())
    return {
        name: layer
        for name, layer in learner.model.named_modules()
        if layer in inside and isinstance(layer, nn.Linear | Conv1D)
        if layer.weight.requires_grad and layer.weight not in head
    }
