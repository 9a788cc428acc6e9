"""Commands on a registered model: status, promote and rollback."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from textmill.pipelines.cli.options import AsJson, OnCluster
from textmill.pipelines.cli.quiet import silence_libraries
from textmill.pipelines.display import printable, table
from textmill.runtime.text import age, counted

if TYPE_CHECKING:
    from textmill.pipelines.commands.versions import Status, VersionStatus

commands = typer.Typer()

Name = Annotated[str, typer.Argument(help="The registered model.", show_default=False)]
Reason = Annotated[str | None, typer.Option(help="Why. It is recorded on the version.")]
_VERSIONS_SHOWN = 15


@commands.command()
def status(name: Name, cluster: OnCluster = None, as_json: AsJson = False) -> None:
    """Show a model's versions, aliases, verdicts and latest data."""
    silence_libraries()
    from textmill.pipelines.commands import versions

    _print_status(versions.status(name, cluster=cluster), as_json)


@commands.command()
def promote(
    name: Name,
    version: Annotated[int, typer.Argument(min=1, show_default=False)],
    reason: Reason = None,
    cluster: OnCluster = None,
    as_json: AsJson = False,
) -> None:
    """Approve a pending version, or make any other the champion, whatever the gate said."""
    silence_libraries()
    from textmill.pipelines.commands import versions

    _print_move(versions.promote(name, version, reason, cluster=cluster), as_json)


@commands.command()
def rollback(name: Name, reason: Reason = None, cluster: OnCluster = None, as_json: AsJson = False) -> None:
    """Make the previous champion the champion again."""
    silence_libraries()
    from textmill.pipelines.commands import versions

    _print_move(versions.rollback(name, reason, cluster=cluster), as_json)


def _print_move(found: "Status", as_json: bool) -> None:
    """Print the status after a move of the champion, and exit with 1 if production is not ready with it."""
    _print_status(found, as_json)
    if found.deployment and not found.deployment.ready:
        raise typer.Exit(1)


def _print_status(found: "Status", as_json: bool) -> None:
    """Print the champion, a table of the newest versions and of those with an alias, and the latest event."""
    if as_json:
        print(found.model_dump_json(indent=2))
        return
    rows = [["Version", "Alias", "Created (UTC)", "Verdict", "Test score", "Train rows", "Data"]]
    for position, version in enumerate(reversed(found.versions)):
        if position < _VERSIONS_SHOWN or version.aliases:
            rows.append(_version_row(version))
    lines = [_champion_line(found)]
    if found.deployment:
        lines.append(str(found.deployment))
    if found.pending:
        lines.append(f"Version {found.pending[-1]} waits for approval, which `textmill promote` gives.")
    lines += ["", *table(rows)]
    history = [(at, event, version.version) for version in found.versions for at, event in version.history]
    if history:
        _, event, number = max(history)
        lines += ["", textwrap.fill(f"Latest: version {number} {event}", 100)]
    print(printable("\n".join(lines)))


def _champion_line(found: "Status") -> str:
    if found.champion_age_days is None:
        line = f"{found.name} has no champion."
    else:
        champion = found.aliases["champion"]
        line = f"The champion of {found.name} is version {champion}, {age(found.champion_age_days)} old."
    if found.inconclusive_in_a_row:
        line += f" It has outlasted {counted(found.inconclusive_in_a_row, 'inconclusive verdict')} in a row."
    return line


def _version_row(version: "VersionStatus") -> list[str]:
    return [
        str(version.version),
        ", ".join(version.aliases),
        f"{version.created:%Y-%m-%d %H:%M}",
        version.decision or "",
        "" if version.score is None else f"{version.metric} {version.score:.4f}",
        "" if version.train_rows is None else f"{version.train_rows:,}",
        (version.fingerprint or "")[:12],
    ]
