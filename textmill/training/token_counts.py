"""A language model's speed and perplexity while it trains, weighted by tokens."""

from typing import Any

import torch

from textmill.training.distributed import all_gather, own_part, rank, world_size


class TokenCounts:
    """One rank's counts. The loss stays on the device until a report, so that a step waits for nothing."""

    def __init__(self, device: torch.device) -> None:
        # Of the last batch, and of all so far. MPS has no float64.
        self._loss = torch.zeros(2, device=device, dtype=torch.float32 if device.type == "mps" else torch.float64)
        self._counts = torch.zeros(2, 3, dtype=torch.float64)
        self._batches = 0

    def add_batch(self, loss_sum: torch.Tensor, predicted: float, tokens: int) -> None:
        self._loss[0].zero_()  # assigning 0 would wait for the GPU
        self._loss += loss_sum
        self._counts[0] = 0
        self._counts += torch.tensor([predicted, tokens, 0])
        self._batches += 1

    def add_seconds(self, seconds: float) -> None:
        self._counts[:, 2] += seconds

    def state(self) -> dict[str, Any]:
        """The totals of each rank. Every rank must call it."""
        return {"batches": self._batches, "ranks": all_gather([self._loss[1].item(), *self._counts[1].tolist()])}

    def restore(self, state: dict[str, Any]) -> None:
        """Take over what `state` returned, even if the number of ranks has changed."""
        loss, predicted, tokens, seconds = map(list, zip(*state["ranks"], strict=True))
        self._loss[1] = own_part(loss, rank(), world_size(), summed=True)
        self._counts[1, 0] = own_part(predicted, rank(), world_size(), summed=True)
        self._counts[1, 1] = own_part(tokens, rank(), world_size(), summed=True)
        self._counts[1, 2] = own_part(seconds, rank(), world_size(), summed=False)
        self._batches = state["batches"]

    def report(self) -> dict[str, float]:
        """Return the figures over all ranks, and under `rank0_` that rank's own. Every rank must call it."""
        ranks = all_gather(torch.column_stack([self._loss.cpu().double(), self._counts]))
        figures = {"batches": float(self._batches)}
        for who, counted in (("", torch.stack(ranks)), ("rank0_", ranks[0][None])):
            loss, predicted, tokens, seconds = counted.unbind(dim=-1)
            perplexity, speed = (loss.sum(0) / predicted.sum(0)).exp(), (tokens / seconds).sum(0)
            for place, span in enumerate(("batch_", "")):
                figures[f"{who}{span}perplexity"] = perplexity[place].item()
                figures[f"{who}{span}tokens_per_second"] = speed[place].item()
        return figures
