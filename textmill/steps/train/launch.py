"""Runs a trial where the step's environment says: in this process, under torchrun, or as a TrainJob."""

import os
import subprocess
import sys

from textmill.config import train_job
from textmill.jobs.records import Failure
from textmill.jobs.trials import TrialSpec
from textmill.runtime.environment import requested_gpus
from textmill.runtime.errors import TextmillError
from textmill.runtime.signals import GRACE_SECONDS, Terminated, Termination, on_sigterm, out_of_memory_kills
from textmill.steps.context import StepContext

PROCESSES_VARIABLE = "TEXTMILL_PROCESSES"
RENDEZVOUS_VARIABLE = "TEXTMILL_RENDEZVOUS"


def launch(context: StepContext, trial: TrialSpec) -> None:
    """Train the trial, and return once it is in the store."""
    try:
        _run(context, trial)
    except Terminated:
        raise TextmillError(
            "Training was stopped by SIGTERM. A retry, or the same command, resumes from its last checkpoint."
        ) from None


def _run(context: StepContext, trial: TrialSpec) -> None:
    settings = os.environ.get(train_job.VARIABLE)
    processes = int(os.environ.get(PROCESSES_VARIABLE) or requested_gpus() or 1)
    if not settings and processes == 1:
        from textmill.steps.train.runner import run_trial  # it loads torch

        run_trial(context, trial, writes=True)
        return

    context.job.forget(Failure, trial.number)
    try:
        if settings:
            from textmill.steps.train.train_job import run_train_job  # it loads Kubernetes' client

            run_train_job(train_job.TrainJobSettings.model_validate_json(settings), context.job, trial.number)
        else:
            _torchrun(context, processes, [context.job.id, str(trial.number)])
    except TextmillError as error:
        if failure := context.job.find(Failure, trial.number):
            raise failure.as_error() from error
        raise


def _torchrun(context: StepContext, processes: int, arguments: list[str]) -> None:
    """Run `textmill.worker` in several processes on this machine, and raise unless all end well."""
    # The ranks meet through files and talk over loopback: torch's TCP store would listen on every interface.
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // processes)),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(GRACE_SECONDS),
        RENDEZVOUS_VARIABLE: f"file://{context.scratch}/ranks",
    }
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={processes}",
        "--local-addr=127.0.0.1",
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={context.scratch}/agents",
        "-m",
        "textmill.worker",
        *arguments,
    ]
    kills_at_start = out_of_memory_kills()
    termination = Termination()
    termination.postpone()
    # The ranks stop when their standard input closes. Unlike a signal, that reaches them if this process is killed.
    with subprocess.Popen(command, env=defaults | os.environ, stdin=subprocess.PIPE) as torchrun:

        def stop() -> None:
            termination.request()
            assert torchrun.stdin
            torchrun.stdin.close()

        with on_sigterm(stop):
            status = torchrun.wait()
    termination.allow()
    if status and out_of_memory_kills() > kills_at_start:
        raise TextmillError(
            "A training process died while the kernel killed a process for lack of memory.\n"
            "Lower train.micro_batch_size, or give the step more memory."
        )
    if status:
        raise TextmillError(f"A training process died without an error message; torchrun exited with status {status}.")
