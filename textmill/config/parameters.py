"""Turns a config into the text that a pipeline takes as its `config` parameter."""

import json

from textmill.config.schema import Config
from textmill.runtime.pod import escape_json


def config_parameter(config: Config) -> str:
    """Return the config as escaped JSON. It has only the keys that were set, so the image need know no others."""
    return escape_json(json.dumps(config.model_dump(mode="json", exclude_unset=True)))
