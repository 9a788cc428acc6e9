"""The process that executes the DAG with kfp.local. `local.py` starts it and follows it."""

import json
import os
import signal
import sys
import threading
import warnings

from kfp import local

from textmill.components import Steps
from textmill.pipelines.dag import build_pipeline


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=request["root"], raise_on_error=False)
    # kfp.local never pulls the image. Overlapping iterations of a loop would leave `print` patched.
    pipeline = build_pipeline("textmill", request["config"], Steps("python"), parallelism=1, job_id=request["job"])
    pipeline(force=request["force"])


def _end_with_parent() -> None:
    """Standard input closes when the parent dies, even by SIGKILL. No step should outlive it."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    main()
