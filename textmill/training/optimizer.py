"""AdamW with gradient clipping, in few passes over memory. The mathematics are torch's."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from textmill.training.loss_scale import LossScale
from textmill.training.recipe import Recipe

# With more of its rows in use, copying them costs what skipping the others saves.
_WORTH_COMPACTING = 0.6
_CLIP_EPSILON = 1e-6  # as in torch's clip_grad_norm_
_NOT_DECAYED = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm($|\.)", re.IGNORECASE)
_LAYER_NUMBER = re.compile(r"\.(\d+)\.")  # as in encoder.layer.3.output


class UsedRows:
    """The rows of an embedding table that the training data can reach, as a parameter of their own.

    The others never get a gradient, so their moments stay zero and all that AdamW does to them is weight decay.
    """

    def __init__(self, table: nn.Parameter, used: torch.Tensor) -> None:
        self.table = table
        self._used = used.to(table.device)
        self.rows = nn.Parameter(table.detach()[self._used])
        self._row_of = torch.full((len(table),), -1, device=table.device)
        self._row_of[self._used] = torch.arange(len(used), device=table.device)

    @classmethod
    def if_few(cls, table: nn.Parameter, used: torch.Tensor) -> "UsedRows | None":
        """Return the used rows of a trainable table, or None if they are too many for it to pay."""
        return cls(table, used) if table.requires_grad and len(used) < _WORTH_COMPACTING * len(table) else None

    def take_gradient(self) -> None:
        """Move the table's gradient, dense or sparse, to the used rows."""
        gradient = self.table.grad
        self.table.grad = None
        if gradient is None:
            self.rows.grad = None
        elif gradient.is_sparse:
            rows = self._row_of[gradient._indices()[0]]
            self.rows.grad = torch.zeros_like(self.rows).index_add_(0, rows, gradient._values())
        else:
            self.rows.grad = gradient[self._used]

    def write_back(self, decay: float) -> None:
        """Decay the whole table, and copy the updated rows into it."""
        if self.rows.grad is not None:
            if decay:
                self.table.mul_(1 - decay)
            self.table.index_copy_(0, self._used, self.rows)
            self.rows.grad = None


class ClippingAdamW(torch.optim.AdamW):
    """Fused AdamW that clips the gradient's norm, and updates only the used rows of the word embeddings."""

    def __init__(self, groups: list[dict[str, Any]], max_norm: float, words: UsedRows | None, **settings: Any) -> None:
        """`max_norm` 0 turns clipping off."""
        if words:
            groups = [
                group | {"params": [words.rows if weight is words.table else weight for weight in group["params"]]}
                for group in groups
            ]
        super().__init__(groups, fused=True, **settings)
        self._max_norm = max_norm
        self._words = words
        self.gradient_norm = torch.zeros(())
        """Of the last step, before clipping. It stays on the device."""
        self.loss_scale: LossScale | None = None
        """Set it if the gradients are those of a scaled loss."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Clip the gradients and update the weights."""
        if self._words:
            self._words.take_gradient()
        weights = [weight for group in self.param_groups for weight in group["params"]]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        self.gradient_norm = _norm(gradients)
        if self.loss_scale:
            self._step_unscaled(self.loss_scale)
        else:
            self._step_clipped(gradients)
        if words := self._words:
            for group in self.param_groups:
                if any(weight is words.rows for weight in group["params"]):
                    words.write_back(group["lr"] * group["weight_decay"])

    def _step_clipped(self, gradients: list[torch.Tensor]) -> None:
        if self._max_norm:
            divisor = self._clipping_divisor()
            if divisor.device.type == "mps":
                torch._foreach_div_(gradients, divisor)
            else:
                # The fused kernel divides as it goes, as it does for a GradScaler.
                self.grad_scale = divisor if divisor.is_cuda or divisor > 1 else None
        super().step()

    def _step_unscaled(self, scale: LossScale) -> None:
        """Take the loss scale out of the gradients too. If they have overflowed, the fused kernel changes nothing."""
        self.found_inf = (~self.gradient_norm.isfinite()).float()
        self.gradient_norm /= scale.factor
        self.grad_scale = scale.factor * self._clipping_divisor() if self._max_norm else scale.factor
        super().step()
        scale.update(self.found_inf)

    def _clipping_divisor(self) -> torch.Tensor:
        return ((self.gradient_norm + _CLIP_EPSILON) / self._max_norm).clamp(min=1)


def build_optimizer(
    model: nn.Module, recipe: Recipe, words: UsedRows | None, head: Iterable[nn.Parameter] = ()
) -> ClippingAdamW:
    """Return AdamW over the model's trainable weights. Biases and normalisation weights get no weight decay."""
    rates = {weight: recipe.learning_rate * recipe.layer_decay**above for weight, above in _layers_above(model).items()}
    rates |= dict.fromkeys(head, recipe.head_learning_rate or recipe.learning_rate)
    norms = [module for module in model.modules() if isinstance(module, nn.LayerNorm)]
    norm_weights = {weight for norm in norms for weight in norm.parameters()}
    # These two come first: a checkpoint of format 1 has just them, and the curve shows the rate of the first.
    weights: dict[tuple[float, bool], list[nn.Parameter]] = {
        (recipe.learning_rate, True): [],
        (recipe.learning_rate, False): [],
    }
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_decayed = not (weight in norm_weights or _NOT_DECAYED.search(name))
            weights.setdefault((rates[weight], is_decayed), []).append(weight)
    groups = [
        {"params": members, "lr": rate, "weight_decay": recipe.weight_decay if is_decayed else 0.0}
        for (rate, is_decayed), members in weights.items()
    ]
    return ClippingAdamW(groups, recipe.max_grad_norm, words, lr=recipe.learning_rate, betas=recipe.betas)


def _layers_above(model: nn.Module) -> dict[nn.Parameter, int]:
    """Return for each weight how many of the model's layers come after it. All do after the embeddings."""
    layers: dict[nn.Parameter, int] = {}
    last_so_far = 0
    for name, weight in model.named_parameters():
        number = _LAYER_NUMBER.search(name)
        layers[weight] = int(number[1]) + 1 if number else last_so_far
        last_so_far = max(last_so_far, layers[weight])
    return {weight: last_so_far - own for weight, own in layers.items()}


def _norm(gradients: list[torch.Tensor]) -> torch.Tensor:
    """Return the Euclidean norm of all gradients together."""
    if gradients[0].device.type != "cpu":
        return torch.nn.utils.get_total_norm(gradients)
    # On a CPU, `norm` uses one thread, and `dot` all.
    return torch.stack([flat @ flat for flat in map(torch.flatten, gradients)]).sum().sqrt()
