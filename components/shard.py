"""The KFP interface of the shard step."""

import json

from textmill.steps.context import step_context


def shard(job: str, most_pods: int = 4, megabytes: float = 200.0) -> list[str]:
    """Divide the rows that have yet to be tokenized. Returns a share for each encode step, or none if they are few.

    Args:
        job: The output of snapshot.
        most_pods: The most shares.
        megabytes: The least text in a share.
    """
    from textmill.components.shard import run

    return run(job, most_pods, megabytes, interface=2)


def run(job: str, most_pods: int, megabytes: float, *, interface: int) -> list[str]:
    """Run the shard step. Return one JSON reference, with the job's id, a number and the count, for each share."""
    with step_context("shard", job, interface) as context:
        from textmill.steps.shards import count_shards

        count = count_shards(context, int(most_pods), megabytes)
        return [json.dumps({"job": job, "number": number, "count": count}) for number in range(count)]
