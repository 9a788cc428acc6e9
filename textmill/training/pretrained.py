"""Loads a pretrained model, and refuses one whose weights are not what its config and tokenizer describe.

transformers itself fills whatever doesn't fit with random numbers, and training would start from those.
"""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel, PreTrainedModel, PreTrainedTokenizerBase

from textmill.runtime.errors import UserError
from textmill.runtime.progress import warn
from textmill.runtime.text import counted, one_line
from textmill.training.remote_code import is_trusted

_SAVE_AGAIN = "Save the model again with save_pretrained, or name another one in model.name."


def load_pretrained(
    kind: Any, folder: Path, tokenizer: PreTrainedTokenizerBase, **settings: Any
) -> tuple[PreTrainedModel, frozenset[str]]:
    """Load a model in fp32 with the auto class `kind`. `settings` replace those of its config.

    Return it, and the names of the weights that the folder didn't supply, such as those of a new head.
    """
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=is_trusted())
        for name, value in settings.items():
            setattr(config, name, value)
            setattr(config.get_text_config(), name, value)
        model, loaded = kind.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=any(folder.glob("model.safetensors*")),
            weights_only=True,
            trust_remote_code=is_trusted(),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except pickle.UnpicklingError:
        raise UserError(
            "The model's .bin file holds more than weights, or is damaged, and loading it could run code.\n"
            "If you trust it, load it yourself, save it with save_pretrained, and name that folder in model.name."
        ) from None
    except (SafetensorError, EOFError, OSError, RuntimeError) as error:
        cause = one_line(str(error), 300)
        if "memory" in cause:  # which another node may have
            raise
        raise UserError(f"The model's files can't be read: {cause}\nCopy the model again.") from error
    except ValueError as error:
        raise UserError(
            f"This model can't be used for the task: {one_line(str(error).splitlines()[0], 300)}\n"
            "Name another one in model.name."
        ) from error
    _require_backbone(model, loaded, has_head=kind is not AutoModel)
    _fit_embeddings(model, tokenizer)
    resized = (name for name, *_ in loaded["mismatched_keys"])
    return model, frozenset([*loaded["missing_keys"], *resized])


def _require_backbone(model: PreTrainedModel, loaded: Mapping[str, Any], has_head: bool) -> None:
    """Raise UserError unless the folder had all of the backbone's weights, in their shapes, and no more layers."""
    inside = set(model.base_model.parameters())
    # A pooler is left out of many checkpoints, and learnt with the head.
    backbone = [
        name
        for name, weight in model.named_parameters()
        if weight in inside and weight.requires_grad and "pooler" not in name
    ]
    missing = [name for name in backbone if name in loaded["missing_keys"]]
    unexpected = sorted(loaded["unexpected_keys"])
    if len(missing) > len(backbone) / 2:
        found = f" The file has names such as {unexpected[0]!r} instead." if unexpected else ""
        raise UserError(
            f"The model lacks {len(missing):,} of its {len(backbone):,} weights, such as {missing[0]!r}.{found}\n"
            "If torch.compile or DDP has put `_orig_mod.` or `module.` before each name, save the model inside that "
            "wrapper. Otherwise check that config.json belongs to the weights."
        )
    if has_head and model.base_model is model and model.is_remote_code():
        return  # nothing tells this model's head from its backbone

    misfits = [
        f"{name!r} has the shape {list(stored)}, and the config asks for {list(wanted)}"
        for name, stored, wanted in sorted(loaded["mismatched_keys"])
        if name in backbone
    ]
    misfits += [f"the config asks for {name!r}, which they lack" for name in missing]
    layers = {_in_any_layer(name, model) for name in backbone}
    misfits += [f"the config has no layer for {name!r}" for name in unexpected if _in_any_layer(name, model) in layers]
    if misfits:
        raise UserError(f"The model's config.json doesn't fit its weights: {misfits[0]}.\n{_SAVE_AGAIN}")


def _in_any_layer(name: str, model: PreTrainedModel) -> str:
    """Return a weight's name without the backbone's prefix and the layer's number."""
    return re.sub(r"\.\d+\.", ".N.", name.removeprefix(f"{model.base_model_prefix}."), count=1)


def _fit_embeddings(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Give tokens that were added to the tokenizer rows in the embedding table. Raise UserError if others lack one."""
    rows = getattr(model.config.get_text_config(), "vocab_size", None)
    if rows is None or len(tokenizer) <= rows:
        return
    beyond = {number for number in tokenizer.get_vocab().values() if number >= rows}
    if not beyond <= tokenizer.added_tokens_decoder.keys():
        raise UserError(
            f"The model's tokenizer has {len(tokenizer):,} tokens, but its embedding table only {rows:,} rows, so they "
            "don't belong together.\nSave the model's own tokenizer into its folder."
        )
    if beyond:
        model.resize_token_embeddings(max(beyond) + 1)
        warn(f"The tokenizer has {counted(len(beyond), 'added token')} that the model lacked. They start untrained.")
