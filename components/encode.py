"""The KFP interface of the encode step."""

import json

from textmill.steps.context import step_context


def encode(share: str) -> None:
    """Tokenize one share of the new rows into the store, where tokenize finds them.

    Args:
        share: One item of shard's output.
    """
    from textmill.components.encode import run

    run(share, interface=2)


def run(reference: str, *, interface: int) -> None:
    """Run the encode step on the share that one of shard's references names."""
    share = json.loads(reference)
    with step_context("encode", share["job"], interface) as context:
        from textmill.steps.shards import encode_shard

        encode_shard(context, share["number"], share["count"])
