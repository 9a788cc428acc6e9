"""One rank of a trial that trains with DDP. torchrun starts it: `textmill.worker JOB TRIAL`."""

import os
import signal
import sys

import torch
from torch import distributed

from textmill.jobs.trials import TrialSpec
from textmill.runtime.signals import when_input_closes
from textmill.steps.context import READABLE_INTERFACES, step_context
from textmill.steps.train.launch import RENDEZVOUS_VARIABLE
from textmill.steps.train.runner import run_trial
from textmill.training.hardware import best_device, require_gpus


def main(job_id: str, number: int) -> None:
    """Join the other ranks, and train this rank's share of the job's trial `number`. Rank 0 writes the results."""
    # The train step started torchrun and holds its input open, so the input closes when that step dies.
    if RENDEZVOUS_VARIABLE in os.environ:
        when_input_closes(lambda: os.kill(os.getpid(), signal.SIGTERM))
    with step_context("train", job_id, READABLE_INTERFACES[-1], number, is_rank=True) as context:
        require_gpus()
        device = best_device()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            os.environ.get(RENDEZVOUS_VARIABLE, "env://"),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
        run_trial(context, TrialSpec.of(context.job, number), writes=distributed.get_rank() == 0)
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
