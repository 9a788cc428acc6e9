"""The shard and encode steps, which spread a large tokenize over pods.

They only fill the store with parts. The tokenize step then finds its rows there, and tokenizes any that it doesn't.
"""

import pyarrow as pa

from textmill.runtime.progress import announce, say
from textmill.runtime.text import counted
from textmill.steps.context import StepContext
from textmill.steps.encoder import Encoder, tokens_key


def count_shards(context: StepContext, most_pods: int, megabytes: float) -> int:
    """Return how many pods should share the new rows: one for every so many megabytes, or 0 if one would do."""
    if context.store.find(tokens_key(context.spec)):
        return 0
    splits = _splits(context)
    least = megabytes * 1e6
    if sum(rows["text"].nbytes for rows in splits.values()) < 2 * least:  # which spares loading the tokenizer
        return 0
    announce("Looking for new rows")
    encoder = Encoder(context, splits["train"])
    size = sum(encoder.new_bytes(rows, split) for split, rows in splits.items())
    count = min(most_pods, int(size // least))
    if count < 2:
        return 0
    say(f"{size / 1e6:,.1f} MB of new text will be tokenized by {count} pods")
    return count


def encode_shard(context: StepContext, number: int, count: int) -> None:
    """Tokenize one of `count` shares of the new rows into the store."""
    announce(f"Tokenizing share {number + 1} of {count}")
    splits = _splits(context)
    encoder = Encoder(context, splits["train"])
    for split, rows in splits.items():
        encoder.tokenize_share(rows, split, number, count)
    say(f"Share {number + 1} of {count}: tokenized {counted(encoder.tokenized, 'row')}")


def _splits(context: StepContext) -> dict[str, pa.Table]:
    return {split: context.rows(split) for split in context.spec.plan.snapshot.rows}
