"""Commands on runs: runs, logs and cancel."""

import time
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from textmill.pipelines.cli.options import AsJson, OnCluster
from textmill.pipelines.cli.quiet import silence_libraries
from textmill.pipelines.display import display, print_json, printable, table
from textmill.runtime.progress import Event
from textmill.runtime.text import one_line

if TYPE_CHECKING:
    from textmill.jobs.status import RunStatus

commands = typer.Typer()

Run = Annotated[str, typer.Argument(help="A run's id, or a model's name for its newest run.", show_default=False)]


@commands.command("runs")
def list_runs(
    name: Annotated[str | None, typer.Argument(help="Only the runs of this model.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to show.")] = 20,
    cluster: OnCluster = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first, with what became of each."""
    silence_libraries()
    from textmill.pipelines.commands.runs import runs

    found = runs(name, limit=limit, cluster=cluster)
    if as_json:
        print_json(found)
    elif not found:
        command = "submit" if cluster else "run"
        print(f"There are no runs. Start one with `textmill {command}`.")
    else:
        rows = [["Run", "Model", "Started (UTC)", "Took", "Outcome"]]
        for run in found:
            ended = run.ended or datetime.now(UTC)
            took = timedelta(seconds=round((ended - run.started).total_seconds()))
            outcome = one_line(describe_outcome(run), 110)
            rows.append([run.id, run.name or "", f"{run.started:%Y-%m-%d %H:%M}", str(took), outcome])
        print(printable("\n".join(table(rows))))


@commands.command()
def logs(
    run: Run,
    step: Annotated[str | None, typer.Option("--step", metavar="STEP", help="Only this step, such as train.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="The whole output, with KFP's and the libraries'.")
    ] = False,
    cluster: OnCluster = None,
    as_json: AsJson = False,
) -> None:
    """Show what a run's steps have said."""
    silence_libraries()
    from textmill.pipelines.commands.runs import log_lines

    lines = log_lines(run, step, verbose, follow, cluster)
    if as_json:
        print_json(list(lines))
        return
    for line in lines:
        source = f"{line.step} {line.trial}" if line.trial is not None else line.step
        margin = "" if verbose else f"{time.strftime('%m-%d %H:%M:%S', time.gmtime(line.at))}  {source:<8}  "
        print(printable(margin + str(line).replace("\n", "\n" + " " * len(margin))), flush=True)


@commands.command()
def cancel(run: Run, cluster: OnCluster = None, as_json: AsJson = False) -> None:
    """Stop a run. The next run with the same data and config resumes its training."""
    silence_libraries()
    from textmill.pipelines.commands import runs

    with display() as show:
        show(Event("activity", "Stopping the run"))
        status = runs.cancel(run, cluster=cluster)
    if as_json:
        print(status.model_dump_json(indent=2))
    elif status.state == "cancelled":
        print(f"The run {status.id} is cancelled.")
    else:
        print(printable(f"The run {status.id} had already ended: {describe_outcome(status)}"))


def describe_outcome(run: "RunStatus") -> str:
    """Return a phrase that says what became of a run, or where it stands."""
    if run.state == "finished" and run.decision:
        return "unchanged" if run.decision == "unchanged" else f"version {run.version} {run.decision}"
    if run.state == "cancelled":
        return run.state
    state = f"{run.state} in {run.step}" if run.step else run.state
    return f"{state}: {run.message}" if run.message else state
