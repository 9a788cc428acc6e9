"""A language model's speed and perplexity while it trains, weighted by tokens."""

from typing import Any

import torch

from textmill.training.distributed import all_gather, rank, restored_share, world_size

# The rows of the counters: the last batch, and all so far.
_LAST, _TOTAL = range(2)
# The columns of the counts.
_PREDICTED, _TOKENS, _SECONDS = range(3)


class TokenCounts:
    """One rank's counts. The loss stays on the device until a report, so that a step waits for nothing."""

    def __init__(self, device: torch.device) -> None:
        # MPS has no float64.
        self._loss = torch.zeros(2, device=device, dtype=torch.float32 if device.type == "mps" else torch.float64)
        self._counts = torch.zeros(2, 3, dtype=torch.float64)
        self._batches = 0

    def add_batch(self, loss_sum: torch.Tensor, predicted: float, tokens: int) -> None:
        """Count a batch: its summed loss, the tokens that it predicted, and all its tokens."""
        self._loss[_LAST].zero_()  # assigning 0 would wait for the GPU
        self._loss += loss_sum
        self._counts[_LAST] = 0
        self._counts += torch.tensor([predicted, tokens, 0])
        self._batches += 1

    def add_seconds(self, seconds: float) -> None:
        """Add the time that the last batch took."""
        self._counts[:, _SECONDS] += seconds

    def state(self) -> dict[str, Any]:
        """Return the totals of each rank. Every rank must call it."""
        return {
            "batches": self._batches,
            "ranks": all_gather([self._loss[_TOTAL].item(), *self._counts[_TOTAL].tolist()]),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take over what `state` returned, even if the number of ranks has changed."""
        loss, predicted, tokens, seconds = map(list, zip(*state["ranks"], strict=True))
        self._loss[_TOTAL] = restored_share(loss, rank(), world_size(), summed=True)
        self._counts[_TOTAL, _PREDICTED] = restored_share(predicted, rank(), world_size(), summed=True)
        self._counts[_TOTAL, _TOKENS] = restored_share(tokens, rank(), world_size(), summed=True)
        self._counts[_TOTAL, _SECONDS] = restored_share(seconds, rank(), world_size(), summed=False)
        self._batches = state["batches"]

    def report(self) -> dict[str, float]:
        """Return the figures over all ranks, and under `rank0_` that rank's own. Every rank must call it."""
        ranks = all_gather(torch.column_stack([self._loss.cpu().double(), self._counts]))
        figures = {"batches": float(self._batches)}
        for who, counted in (("", torch.stack(ranks)), ("rank0_", ranks[0][None])):
            loss, predicted, tokens, seconds = counted.unbind(dim=-1)
            perplexity = (loss.sum(0) / predicted.sum(0)).exp()
            speed = (tokens / seconds).sum(0)
            for place, span in ((_LAST, "batch_"), (_TOTAL, "")):
                figures[f"{who}{span}perplexity"] = perplexity[place].item()
                figures[f"{who}{span}tokens_per_second"] = speed[place].item()
        return figures
