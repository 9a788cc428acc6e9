"""One rank of a trial that trains with DDP. torchrun starts it: `textmill.worker JOB TRIAL`."""

import os
import signal
import sys

import torch
from torch import distributed

from textmill.launching import RENDEZVOUS_VARIABLE
from textmill.step import READABLE_INTERFACES, running
from textmill.termination import when_input_closes
from textmill.training.hardware import best_device, require_gpus
from textmill.trial_runner import run_trial
from textmill.trials import TrialPlan


def main(job_id: str, number: int) -> None:
    if RENDEZVOUS_VARIABLE in os.environ:  # the train step started torchrun, and holds the other end
        when_input_closes(lambda: os.kill(os.getpid(), signal.SIGTERM))
    with running("train", job_id, READABLE_INTERFACES[-1], number, is_rank=True) as step:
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
        run_trial(step, TrialPlan.of(step.job, number), writes=distributed.get_rank() == 0)
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
