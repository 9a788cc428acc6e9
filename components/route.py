"""The KFP interface of the route step."""

from textmill.steps.context import step_context


def route(job: str, cores: float = 2.0) -> str:
    """Decide where the test rows are scored, once they are tokenized. Returns "gpu" or "cpu".

    Args:
        job: The output of snapshot.
        cores: Those that evaluate has without a GPU.
    """
    from textmill.components.route import run

    return run(job, cores, interface=2)


def run(job: str, cores: float, *, interface: int) -> str:
    """Run the route step, and return "gpu" or "cpu"."""
    with step_context("route", job, interface) as context:
        from textmill.steps.route import needs_gpu

        return "gpu" if needs_gpu(context, cores) else "cpu"
