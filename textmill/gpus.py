"""How a pod that was placed on GPUs learns their number. The client and the trainer both import this."""

import os

GPUS_VARIABLE = "TEXTMILL_GPUS"


def promised_gpus() -> int:
    return int(os.environ.get(GPUS_VARIABLE) or 0)
