"""A config as a KFP parameter."""

import json

from textmill.config.schema import Config
from textmill.runtime.pod import literal_json


def config_parameter(config: Config) -> str:
    """Only the keys that were set, so that the image's textmill needs to know no others."""
    return literal_json(json.dumps(config.model_dump(mode="json", exclude_unset=True)))
