"""A config as a KFP parameter."""

import json

from textmill.config.schema import Config


def config_parameter(config: Config) -> str:
    """Only the keys that were set, so that the image's textmill needs to know no others."""
    text = json.dumps(config.model_dump(mode="json", exclude_unset=True))
    # kfp.local replaces `python3` in any argument by the interpreter's path, and KFP expands `{{$`.
    return text.replace("python3", "python\\u0033").replace("{{", "{\\u007b")
