"""A trainer's state as safetensors and JSON, never as a pickle."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file

_OUTLINE_FILE = "state.json"
_TENSORS_FILE = "state.safetensors"


@dataclass(frozen=True)
class State:
    """Nested dicts, lists and tuples of tensors and JSON's scalars, as `state_dict()` methods give them."""

    outline: Any
    """The values as JSON data, with the name of each tensor in its place."""
    tensors: dict[str, torch.Tensor]

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        """Return the state that holds these values.

        It shares the tensors of `values`, so save it before they change. Tied weights are held once.
        """
        tensors: dict[str, torch.Tensor] = {}
        names: dict[object, str] = {}

        def outline(value: Any, path: str) -> Any:
            if isinstance(value, torch.Tensor):
                memory = (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
                name = names.setdefault(memory, path)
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
        """Return the values that the state was made of."""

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

    def take_values(self) -> Any:
        """Return the values and let go of them, so that no second copy of the weights stays in memory."""
        values = self.values()
        self.tensors.clear()
        return values

    def fits(self, weights: dict[str, torch.Tensor]) -> bool:
        """Return whether its `weights` are such as these, by name and shape."""
        saved = {name: weight.shape for name, weight in self.values()["weights"].items()}
        wanted = {name: weight.shape for name, weight in weights.items()}
        return saved == wanted

    def save(self, folder: Path) -> None:
        """Write the state into a folder that exists."""
        (folder / _OUTLINE_FILE).write_text(json.dumps(self.outline), encoding="utf-8")
        save_file({name: tensor.cpu().contiguous() for name, tensor in self.tensors.items()}, folder / _TENSORS_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the state that `save` wrote into a folder."""
        # The copies outlive the file, which the loaded tensors only map.
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / _TENSORS_FILE).items()}
        return cls(json.loads((folder / _OUTLINE_FILE).read_text(encoding="utf-8")), tensors)
