"""A registered masked language model. MLflow stores this code in the model, where it runs without textmill."""

from typing import Any

import mlflow
import pandas as pd
import torch

from textmill.tasks.projection import projecting_only
from textmill.tasks.serving import ServedModel, frame_of, input_texts

MASK = "[MASK]"
Candidates = list[dict[str, Any]]
refusal = mlflow.MlflowException.invalid_parameter_value


class BlankFiller(ServedModel):
    """A registered model that fills in each [MASK] of a text."""

    def answer(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return each `text` with its masks filled, and the `top_k` candidates for each of its `masks`."""
        top_k = int(params["top_k"])
        if top_k < 1:
            raise refusal(f"top_k is {top_k}. Use 1 or more.")
        given = input_texts(model_input)
        mask = self.tokenizer.mask_token
        texts = [text.replace(MASK, mask) for text in given]
        masks: list[list[Candidates]] = [[] for _ in texts]
        for rows in self.by_length(texts):
            inputs = self.tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt", verbose=False)
            is_mask = inputs["input_ids"] == self.tokenizer.mask_token_id
            for row, length, mask_count in zip(rows, inputs["attention_mask"].sum(1), is_mask.sum(1), strict=True):
                self._check(given.iloc[row], int(length), int(mask_count))
            places_in_batch = is_mask.nonzero()[:, 0].tolist()
            for place, candidates in zip(places_in_batch, self._candidates(inputs, is_mask, top_k), strict=True):
                masks[rows[place]].append(candidates)
        filled = [_fill_masks(text.split(mask), text_masks) for text, text_masks in zip(texts, masks, strict=True)]
        return frame_of({"text": filled, "masks": masks}, given.index)

    def _check(self, text: str, length: int, masks: int) -> None:
        """Refuse a text that has no mask, or more tokens than the model takes."""
        if not masks:
            raise refusal(f"There is no {MASK} in {text[:60]!r}. Write {MASK} where the model should fill in a token.")
        if length > self.card["max_length"]:
            raise refusal(
                f"The text that starts {text[:60]!r} has {length:,} tokens, and the model takes "
                f"{self.card['max_length']:,}. Pass only the part around {MASK}."
            )

    def _candidates(self, inputs: Any, is_mask: torch.Tensor, top_k: int) -> list[Candidates]:
        """Return the likeliest ordinary tokens for each mask of a batch, with their probabilities."""
        device = self.network.model.device
        special = sorted(set(self.tokenizer.all_special_ids))
        positions = is_mask.flatten().nonzero()[:, 0].to(device)
        with torch.no_grad(), projecting_only(self.network.model, positions):
            logits = self.network.model(
                **{name: inputs[name].to(device) for name in ("input_ids", "attention_mask")}
            ).logits
        probabilities = logits[0].cpu().double().softmax(1)[:, : len(self.tokenizer)]
        probabilities[:, special] = -1
        best = probabilities.topk(min(top_k, probabilities.shape[1] - len(special)))
        return [
            [
                {"token": str(self.tokenizer.decode([token])).strip(), "score": score}
                for token, score in zip(tokens, scores, strict=True)
            ]
            for tokens, scores in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]


def _fill_masks(parts: list[str], masks: list[Candidates]) -> str:
    """Join the parts of a text with the best candidate for each mask.

    WordPiece marks the later part of a word with ##.
    """
    tokens = [candidates[0]["token"].removeprefix("##") for candidates in masks]
    return "".join(part + token for part, token in zip(parts, [*tokens, ""], strict=True))
