"""Tokenizing over pods."""

import re

import pytest

from support.rows import make_rows
from textmill.jobs.records import Plan

pytestmark = pytest.mark.live


def test_a_tokenize_spreads_over_pods_that_ask_for_their_disk_and_new_rows_need_none(live):
    tokenize = live.cluster.resources.tokenize.model_dump() | {"disk": "1Gi"}
    profile = live.profile(sharding={"pods": 2, "megabytes": 0.002}, resources={"tokenize": tokenize})
    job = live.submit(profile=profile)
    assert live.ended(job).state == "finished"
    total = sum(job.load(Plan).snapshot.rows.values())
    shares = [int(rows) for rows in re.findall(r"Share \d of 2: tokenized (\d+)", live.log(job))]
    assert (len(shares), sum(shares)) == (2, total)
    assert f"Tokenized 0 of {total} rows" in live.log(job)
    names = {pod.name for pod in live.step_pods(job, "encode")}
    pods = [pod for pod in live.pods(f"pipeline/runid={job.id}") if pod["metadata"]["name"] in names]
    mains = [container for pod in pods for container in pod["spec"]["containers"] if container["name"] == "main"]
    assert [main["resources"]["requests"]["ephemeral-storage"] for main in mains] == ["1073741824"] * 2

    live.put("rows/second.csv", [(f"later {text}", label) for text, label in make_rows(5)])
    again = live.submit(profile=profile)
    assert (live.ended(again).state, live.step_pods(again, "encode")) == ("finished", [])
    assert f"Tokenized 5 of {total + 5} rows" in live.log(again)
