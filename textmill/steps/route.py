"""The route step: decides whether the test rows are worth a GPU."""

from textmill.data import spill
from textmill.jobs.records import Tokens
from textmill.runtime.progress import say
from textmill.steps.context import StepContext

WORTH_A_GPU_SECONDS = 300
"""About what it takes to start a GPU node and to pull the CUDA image."""
_OPERATIONS_PER_CORE_SECOND = 45e9  # about half of a server core's peak in fp32
_MODELS = 2  # the challenger, and the champion or the starting model
_TIMES_FOR_GENERATING = 10  # a token at a time, a CPU waits for its memory
_USUAL_WIDTH = 768
_USUAL_LAYERS = 12


def needs_gpu(context: StepContext, cores: float) -> bool:
    """Return whether scoring on this many cores would take longer than getting a GPU does."""
    spec = context.spec
    if spec.config.export.format:
        say("The test rows are scored on CPUs, as the exported model is served")
        return False
    rows = spill.load_rows(context.fetch_file(context.job.load(Tokens).entry, "test.arrow"))
    size = spec.plan.base.size
    weights = 12 * (size.layers or _USUAL_LAYERS) * (size.width or _USUAL_WIDTH) ** 2
    operations = 2 * weights * int(rows["length"].to_numpy().sum()) * _MODELS
    if spec.task.generates:
        operations *= _TIMES_FOR_GENERATING
    seconds = operations / (cores * _OPERATIONS_PER_CORE_SECOND)
    pays = seconds > WORTH_A_GPU_SECONDS
    say(f"The test rows would take CPUs about {seconds:,.0f} s, so they are scored on {'a GPU' if pays else 'those'}")
    return pays
