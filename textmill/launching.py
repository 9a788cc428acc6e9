"""Runs a trial where the step's environment says: in this process, under torchrun, or as a TrainJob."""

import hashlib
import os
import subprocess
import sys

from textmill.config import train_job
from textmill.errors import TextmillError
from textmill.records import Failure
from textmill.step import Step
from textmill.trials import TrialPlan

PROCESSES_VARIABLE = "TEXTMILL_PROCESSES"
RENDEZVOUS_VARIABLE = "TEXTMILL_RENDEZVOUS"


def launch(step: Step, trial: TrialPlan) -> None:
    """Returns once the trial is in the store."""
    settings = os.environ.get(train_job.VARIABLE)
    processes = int(os.environ.get(PROCESSES_VARIABLE) or os.environ.get("TEXTMILL_GPUS") or 1)
    if not settings and processes == 1:
        from textmill.trial_runner import run_trial

        run_trial(step, trial, writes=True)
        return

    arguments = [step.job.id, str(trial.number)]
    step.job.forget(Failure, trial.number)
    try:
        if settings:
            from textmill.train_job import run_train_job

            name = f"textmill-{hashlib.sha256(step.job.id.encode()).hexdigest()[:12]}-{trial.number}"
            run_train_job(train_job.TrainJobSettings.model_validate_json(settings), name, arguments)
        else:
            _torchrun(step, processes, arguments)
    except TextmillError as error:
        if failure := step.job.find(Failure, trial.number):
            raise failure.as_error() from error
        raise


def _torchrun(step: Step, processes: int, arguments: list[str]) -> None:
    # The ranks meet through files and talk over loopback: torch's TCP store would listen on every interface.
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // processes)),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        RENDEZVOUS_VARIABLE: f"file://{step.scratch}/ranks",
    }
    command = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--local-addr=127.0.0.1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={step.scratch}/agents"),
        *("-m", "textmill.worker", *arguments),
    ]
    if status := subprocess.run(command, env=defaults | os.environ, check=False).returncode:
        raise TextmillError(f"torchrun ended with status {status}. A rank may have been killed for lack of memory.")
