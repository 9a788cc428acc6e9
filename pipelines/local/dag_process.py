"""The process that executes the DAG with kfp.local. `runner.py` starts it and follows it."""

import json
import os
import signal
import sys
import warnings

from kfp import local

from textmill.components import Steps
from textmill.pipelines.dag import build_pipeline
from textmill.runtime.signals import when_input_closes


def main() -> None:
    """Read one request, as a line of JSON, from standard input, and run the DAG that it describes."""
    request = json.loads(sys.stdin.readline())
    when_input_closes(lambda: os.killpg(0, signal.SIGTERM))  # no step should outlive `textmill run`
    warnings.simplefilter("ignore")
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=request["root"], raise_on_error=False)
    # kfp.local never pulls the image. Overlapping iterations of a loop would leave `print` patched.
    pipeline = build_pipeline("textmill", request["config"], Steps("python"), parallelism=1, job_id=request["job"])
    pipeline(force=request["force"])


if __name__ == "__main__":
    main()
