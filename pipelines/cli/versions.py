"""Commands on a registered model: status, promote and rollback."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from textmill.pipelines.cli.options import AsJson, OnCluster
from textmill.pipelines.cli.quiet import quieten

if TYPE_CHECKING:
    from textmill.pipelines.commands.versions import Status

commands = typer.Typer()

Name = Annotated[str, typer.Argument(help="The registered model.", show_default=False)]
Reason = Annotated[str | None, typer.Option(help="Why. It is recorded on the version.")]
_VERSIONS_SHOWN = 15


@commands.command()
def status(name: Name, cluster: OnCluster = None, as_json: AsJson = False) -> None:
    """Show a model's versions, aliases, verdicts and latest data."""
    quieten()
    from textmill.pipelines.commands import versions

    _print(versions.status(name, cluster=cluster), as_json)


@commands.command()
def promote(
    name: Name,
    version: Annotated[int, typer.Argument(min=1, show_default=False)],
    reason: Reason = None,
    cluster: OnCluster = None,
    as_json: AsJson = False,
) -> None:
    """Make a version the champion, whatever the gate said."""
    quieten()
    from textmill.pipelines.commands import versions

    _print(versions.promote(name, version, reason, cluster=cluster), as_json)


@commands.command()
def rollback(name: Name, reason: Reason = None, cluster: OnCluster = None, as_json: AsJson = False) -> None:
    """Make the previous champion the champion again."""
    quieten()
    from textmill.pipelines.commands import versions

    _print(versions.rollback(name, reason, cluster=cluster), as_json)


def _print(found: "Status", as_json: bool) -> None:
    from textmill.pipelines.display import printable, table
    from textmill.runtime.text import age, counted

    if as_json:
        print(found.model_dump_json(indent=2))
        return
    if found.champion_age_days is None:
        lines = [f"{found.name} has no champion."]
    else:
        lines = [
            f"The champion of {found.name} is version {found.aliases['champion']}, {age(found.champion_age_days)} old."
        ]
    if found.inconclusive_in_a_row:
        lines[0] += f" It has outlasted {counted(found.inconclusive_in_a_row, 'inconclusive verdict')} in a row."
    rows = [["Version", "Alias", "Created (UTC)", "Verdict", "Test score", "Train rows", "Data"]]
    for age_rank, version in enumerate(reversed(found.versions)):
        if age_rank < _VERSIONS_SHOWN or version.aliases:
            rows.append(
                [
                    str(version.version),
                    ", ".join(version.aliases),
                    f"{version.created:%Y-%m-%d %H:%M}",
                    version.decision or "",
                    "" if version.score is None else f"{version.metric} {version.score:.4f}",
                    "" if version.train_rows is None else f"{version.train_rows:,}",
                    (version.fingerprint or "")[:12],
                ]
            )
    lines += ["", *table(rows)]
    if history := [(*event, version.version) for version in found.versions for event in version.history]:
        _, event, number = max(history)
        lines += ["", textwrap.fill(f"Latest: version {number} {event}", 100)]
    print(printable("\n".join(lines)))
