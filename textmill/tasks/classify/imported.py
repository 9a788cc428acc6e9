"""The card of a classifier that was trained elsewhere."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from textmill.data.labels import LabelMap, label_key
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.multi_label_metrics import DEFAULT_THRESHOLD
from textmill.tasks.labelled import pair_option


def imported_card(card: ModelCard, config: ClassifyConfig, model_config: Mapping[str, Any]) -> ModelCard:
    """Return the card with the labels of the model's config, and what the config says of how production uses it."""
    rename = LabelMap(config.data.label_map)
    own = [str(label) for _, label in sorted(model_config["id2label"].items())]
    labels = list(map(rename, own))
    if unknown := [label for label in config.data.label_map if label_key(label) not in map(label_key, own)]:
        raise UserError(f"data.label_map renames {listed(unknown)}, but the model's labels are {listed(own)}.")
    problem = model_config.get("problem_type")
    if len(labels) < 2 or problem == "regression":
        raise UserError("The model gives scores and no labels, so it is no classifier. Add --set task=regress.")
    if len(set(map(label_key, labels))) < len(labels):
        raise UserError(
            f"Some of the model's labels, {listed(labels)}, have the same name. Give each its own here, and merge them "
            "with data.label_map in the config that you train with."
        )
    threshold = config.select.threshold
    if not isinstance(threshold, float | None):
        raise UserError("An import has no rows to fit on. Give select.threshold a number.")
    options = pair_option(config.data.text_pair is not None)
    if problem == "multi_label_classification":
        threshold = threshold or DEFAULT_THRESHOLD
        return replace(card, labels=labels, threshold=threshold, options={"multi_label": True, **options})
    wanted = config.data.positive and label_key(rename(config.data.positive))
    positive = next((label for label in labels if label_key(label) == wanted), None)
    if positive is None and (wanted or threshold):
        raise UserError(f"Set data.positive to one of the model's labels: {listed(labels)}.")
    return replace(card, labels=labels, positive=positive, threshold=threshold, options=options)
