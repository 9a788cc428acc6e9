"""Commands that work on a cluster: compile, submit, schedule and doctor."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from textmill.pipelines.cli.options import AsJson, Force, RequirePromotion, SetOptions, Target
from textmill.pipelines.cli.quiet import silence_libraries
from textmill.pipelines.cli.runs import describe_outcome
from textmill.pipelines.display import display, print_json, printable
from textmill.runtime.errors import TextmillError, UserError

if TYPE_CHECKING:
    from textmill.pipelines.cluster.schedules import Schedule

Profile = Annotated[str, typer.Option("--cluster", metavar="PROFILE", help="The cluster profile, a YAML file.")]
Name = Annotated[str, typer.Argument(help="The config's name, as `schedule list` shows it.", show_default=False)]

commands = typer.Typer()
schedule = typer.Typer(help="Retrain on a schedule.", no_args_is_help=True)
commands.add_typer(schedule, name="schedule")


@commands.command("compile")
def compile_(
    target: Target,
    cluster: Profile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("pipeline.yaml"),
    sets: SetOptions = None,
    kubernetes: Annotated[
        bool, typer.Option("--kubernetes", help="Write Pipeline and PipelineVersion manifests instead.")
    ] = False,
) -> None:
    """Write the pipeline as KFP IR YAML."""
    silence_libraries()
    from textmill.pipelines.cluster.compile import compile_pipeline

    compile_pipeline(target, cluster, output, sets or (), kubernetes=kubernetes)
    next_step = f"Apply it with: kubectl apply -f {output}" if kubernetes else "Upload it in the KFP UI."
    print(f"Wrote {output}. {next_step}")


@commands.command()
def submit(
    target: Target,
    cluster: Profile,
    sets: SetOptions = None,
    force: Force = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run, and print its result.")] = False,
    require_promotion: RequirePromotion = False,
    as_json: AsJson = False,
) -> None:
    """Start one run on the cluster. Local data is uploaded first."""
    if require_promotion and not wait:
        raise UserError("--require-promotion needs the run's result. Add --wait.")
    silence_libraries()
    from textmill.pipelines.cli.output import print_result
    from textmill.pipelines.cluster.submit import command_line, submit_and_show

    try:
        with display() as show:
            submission = submit_and_show(target, cluster, sets or (), force, wait, show)
    except KeyboardInterrupt:
        raise TextmillError(
            "Interrupted. A run that has started goes on: `textmill runs` lists it, and `textmill cancel` stops it."
        ) from None
    if submission.result:
        print_result(submission.result, as_json, require_promotion, cluster)
    elif as_json:
        print(submission.model_dump_json(indent=2, exclude={"result"}))
    else:
        print(f"The run has started.\n  KFP:     {submission.kfp_url}\n  MLflow:  {submission.mlflow_url}")
        print(f"  Follow:  {command_line('logs', submission.kfp_run_id, cluster)} --follow")


@commands.command()
def doctor(
    cluster: Profile,
    run: Annotated[bool, typer.Option("--run", help="Also start a tiny real run, and wait for it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the cluster before a run is wasted on it."""
    silence_libraries()
    from textmill.pipelines.cluster.doctor import doctor_and_show

    with display() as show:
        findings = doctor_and_show(cluster, run, show)
    if as_json:
        print_json(findings)
    else:
        width = max(len(finding.check) for finding in findings)
        for finding in findings:
            margin = f"{finding.status:<7}  {finding.check:<{width}}  "
            message = textwrap.indent(finding.message, " " * len(margin)).lstrip()
            print(printable(margin + message))
    if failed := [finding.check for finding in findings if finding.status == "failed"]:
        raise UserError(f"Mend this before a run: {', '.join(failed)}.")


@schedule.command()
def apply(
    target: Target,
    cluster: Profile,
    cron: Annotated[str, typer.Option(metavar="EXPR", help="Five fields, in UTC: '0 3 * * 1' is Mondays at 03:00.")],
    sets: SetOptions = None,
    as_json: AsJson = False,
) -> None:
    """Create the config's schedule, or replace it. Safe to repeat."""
    silence_libraries()
    from textmill.pipelines.cluster.schedules import apply_schedule

    try:
        applied = apply_schedule(target, cluster, sets or (), cron=cron)
    except KeyboardInterrupt:
        raise TextmillError("Interrupted. The schedule may be half changed and paused. Repeat this command.") from None
    if as_json:
        print(applied.model_dump_json(indent=2))
    else:
        _print_schedule(applied)


@schedule.command("list")
def list_(cluster: Profile, as_json: AsJson = False) -> None:
    """Show the schedules, what became of their last runs, and when they fire next."""
    silence_libraries()
    from textmill.pipelines.cluster.schedules import list_schedules

    schedules = list_schedules(cluster)
    if as_json:
        print_json(schedules)
    elif not schedules:
        print("There are no schedules. Make one with `textmill schedule apply`.")
    else:
        for found in schedules:
            _print_schedule(found)


@schedule.command()
def pause(name: Name, cluster: Profile) -> None:
    """Pause a schedule: it starts no more runs until it is resumed."""
    silence_libraries()
    from textmill.pipelines.cluster.schedules import pause_schedule

    _print_schedule(pause_schedule(name, cluster))


@schedule.command()
def resume(name: Name, cluster: Profile) -> None:
    """Let a paused schedule start runs again."""
    silence_libraries()
    from textmill.pipelines.cluster.schedules import resume_schedule

    _print_schedule(resume_schedule(name, cluster))


@schedule.command()
def delete(name: Name, cluster: Profile) -> None:
    """Remove a schedule. Its past runs and models stay."""
    silence_libraries()
    from textmill.pipelines.cluster.schedules import delete_schedule

    delete_schedule(name, cluster)
    print(f"Deleted the schedule of {name}.")


def _print_schedule(found: "Schedule") -> None:
    state = "enabled" if found.enabled else "paused"
    lines = [f"{found.name}: {found.cron}, {state}"]
    if found.enabled:
        times = ", ".join(f"{time:%a %Y-%m-%d %H:%M %Z}" for time in found.next_runs)
        lines.append(f"  Next:  {times}")
    if last := found.last_run:
        outcome = describe_outcome(last).splitlines()[0]
        lines.append(f"  Last:  {last.started:%a %Y-%m-%d %H:%M %Z}, {outcome}")
    if blocking := found.blocked_by:
        outcome = describe_outcome(blocking).splitlines()[0]
        lines.append(f"  Held:  Nothing trains until {blocking.id} ends, which is {outcome}")
        lines.append("         `textmill cancel` ends it.")
    lines.append(f"  KFP:   {found.kfp_url}")
    print(printable("\n".join(lines)))
