"""A trainer's state as safetensors and JSON, never as a pickle, and how the ranks come to share it."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import distributed

_OUTLINE_FILE, _TENSORS_FILE = "state.json", "state.safetensors"


@dataclass(frozen=True)
class State:
    """Nested dicts, lists and tuples of tensors and JSON's scalars, as `state_dict()` methods give them."""

    outline: Any
    tensors: dict[str, torch.Tensor]

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        """It shares the tensors of `values`, so save it before they change. Tied weights are held once."""
        tensors: dict[str, torch.Tensor] = {}
        names: dict[object, str] = {}

        def outline(value: Any, path: str) -> Any:
            if isinstance(value, torch.Tensor):
                name = names.setdefault(
                    (value.device, value.data_ptr(), value.dtype, value.shape, value.stride()), path
                )
                tensors[name] = value.detach()
                return {"tensor": name}
            if isinstance(value, dict):  # as pairs, since JSON would turn an optimizer's numbered keys into text
                return {"dict": [[key, outline(item, f"{path}/{key}")] for key, item in value.items()]}
            if isinstance(value, list | tuple):
                items = [outline(item, f"{path}/{place}") for place, item in enumerate(value)]
                return {"tuple": items} if isinstance(value, tuple) else items
            return value

        return cls(outline(values, ""), tensors)

    def values(self) -> Any:
        def filled(outline: Any) -> Any:
            match outline:
                case {"tensor": name}:
                    return self.tensors[name]
                case {"dict": pairs}:
                    return {key: filled(item) for key, item in pairs}
                case {"tuple": items}:
                    return tuple(filled(items))
                case list():
                    return [filled(item) for item in outline]
            return outline

        return filled(self.outline)

    def fits(self, model: torch.nn.Module) -> bool:
        """Whether its `weights` are that model's, by name and shape."""
        sides = self.values()["weights"], model.state_dict()
        saved, wanted = ({name: weight.shape for name, weight in side.items()} for side in sides)
        return saved == wanted

    def save(self, folder: Path) -> None:
        (folder / _OUTLINE_FILE).write_text(json.dumps(self.outline), encoding="utf-8")
        save_file({name: tensor.cpu().contiguous() for name, tensor in self.tensors.items()}, folder / _TENSORS_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        # The copies outlive the file, which the loaded tensors only map.
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / _TENSORS_FILE).items()}
        return cls(json.loads((folder / _OUTLINE_FILE).read_text(encoding="utf-8")), tensors)


class Ranks:
    """How the ranks settle when to save and where to resume. Every rank must make the same calls.

    They talk over gloo, so no call waits for a GPU. A single process settles everything alone.
    """

    def __init__(self) -> None:
        self._group = distributed.new_group(backend="gloo") if distributed.is_initialized() else None

    def any_of(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has it set."""
        if self._group is None:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        with _leaving_with_the_others():
            distributed.all_reduce(counts, group=self._group)
        return [count > 0 for count in counts.tolist()]

    def meet(self) -> None:
        self.any_of(False)

    def value_of_first(self, value: Any) -> Any:
        values = [value]
        if self._group is not None:
            with _leaving_with_the_others():
                distributed.broadcast_object_list(values, src=0, group=self._group)
        return values[0]

    def state_of_first(self, state: State | None) -> State:
        """Rank 0's, tensor by tensor: in one message it would be in memory three times over."""
        outline, kinds = self.value_of_first(
            state and (state.outline, {name: (tensor.shape, tensor.dtype) for name, tensor in state.tensors.items()})
        )
        state = state or State(outline, {name: torch.empty(size, dtype=kind) for name, (size, kind) in kinds.items()})
        if self._group is not None:
            with _leaving_with_the_others():
                for name in kinds:
                    distributed.broadcast(state.tensors[name].view(-1).view(torch.uint8), src=0, group=self._group)
        return state


@contextlib.contextmanager
def _leaving_with_the_others() -> Iterator[None]:
    """As an error, the lost connection would be reported in place of what made the other rank fail."""
    try:
        yield
    except RuntimeError as error:
        raise SystemExit(f"Another rank has ended, or doesn't answer: {error}") from error


def of_every_rank(own: Any) -> list[Any]:
    """Each rank's value, in their order. Every rank must call it."""
    if not distributed.is_initialized():
        return [own]
    gathered = [None] * distributed.get_world_size()
    distributed.all_gather_object(gathered, own)
    return gathered


def own_part(of_ranks: list[float], rank: int, ranks: int, *, summed: bool) -> float:
    """What a rank takes over from those that saved. With another number of ranks, their sum or mean is kept."""
    if len(of_ranks) == ranks:
        return of_ranks[rank]
    return sum(of_ranks) / (ranks if summed else len(of_ranks))
