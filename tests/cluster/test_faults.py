"""The short form of the fault campaign in benchmarks/faults."""

import subprocess
import sys

import pytest

from support.tools import ROOT

pytestmark = pytest.mark.cluster


def test_jobs_come_through_kills_outages_and_each_other():
    command = [sys.executable, "-m", "benchmarks.faults", "--short"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {tuple(line.strip("| ").split(" | ")[:2]) for line in done.stdout.splitlines()}
    for store in ("folder", "minio"):
        assert {(store, "kill at a write"), (store, "SIGKILL at random"), (store, "SIGTERM at random")} <= rows
    assert {("folder", "MLflow down for a while"), ("minio", "a fifth of S3 requests fail")} <= rows
    assert "resumed from a checkpoint" in done.stdout and "noticed" in done.stdout
