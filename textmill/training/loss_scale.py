"""Loss scaling, without which small gradients vanish in fp16. The rule and its numbers are those of torch's GradScaler.

That class can't be used as it is, since the optimizer clips and unscales inside its fused kernel.
"""

import torch

_FIRST_SCALE = 2.0**16
_GROWTH = 2.0
_BACKOFF = 0.5
_STEPS_BEFORE_GROWTH = 2000


class LossScale:
    """The factor by which the loss is multiplied. It stays on the device, so that no step waits for it."""

    def __init__(self, device: torch.device) -> None:
        self.factor = torch.tensor(_FIRST_SCALE, device=device)
        self._good_steps = torch.zeros((), dtype=torch.int32, device=device)

    def update(self, overflowed: torch.Tensor) -> None:
        """Halve the factor if the gradient `overflowed`, which is 1 or 0, and double it after many good ones."""
        torch._amp_update_scale_(self.factor, self._good_steps, overflowed, _GROWTH, _BACKOFF, _STEPS_BEFORE_GROWTH)

    def state(self) -> list[float]:
        """Return what a checkpoint keeps."""
        return [self.factor.item(), self._good_steps.item()]

    def restore(self, state: list[float]) -> None:
        """Take over what `state` returned."""
        self.factor.fill_(state[0])
        self._good_steps.fill_(state[1])
