"""Commands that bring a model in, score one on any rows, and take one out: import, evaluate and export."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from textmill.pipelines.cli.options import AsJson, OnCluster, SetOptions, Verbose
from textmill.pipelines.cli.quiet import silence_libraries
from textmill.pipelines.display import printable
from textmill.runtime.text import counted, listed

if TYPE_CHECKING:
    from textmill.pipelines.commands.evaluate import Scores
    from textmill.pipelines.commands.importing import Imported

commands = typer.Typer()

_VERSION = "name (its champion), name@alias or name/3."
_OUTCOMES = {"promoted": "would pass the gate", "rejected": "would be rejected", "inconclusive": "is inconclusive"}


@commands.command("import")
def import_model(
    name: Annotated[str, typer.Argument(help="The registered model to add a version to.", show_default=False)],
    source: Annotated[str, typer.Argument(help="A Hub id, a folder, s3:// or models:/.", show_default=False)],
    sets: SetOptions = None,
    cluster: OnCluster = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Register a model that was trained elsewhere. It becomes the champion if there is none."""
    silence_libraries(verbose)
    from textmill.pipelines.commands import importing

    imported = importing.import_model(name, source, sets or (), cluster=cluster)
    print(imported.model_dump_json(indent=2) if as_json else printable(_describe_import(imported, cluster)))
    if imported.deployment and not imported.deployment.ready:
        raise typer.Exit(1)


def _describe_import(imported: "Imported", cluster: str | None) -> str:
    from textmill.pipelines.cli.output import command_line

    name = imported.model.name
    version = imported.model.version
    lines = [f"Imported as {name} version {version}, which is the champion."]
    if not imported.is_champion:
        promote = command_line(["promote", name, str(version)], cluster)
        lines = [f"Imported as {name} version {version}. The champion stays; to replace it: {promote}"]
    if imported.labels:
        lines.append(f"Its labels are {listed(imported.labels)}.")
    if imported.deployment:
        lines.append(str(imported.deployment))
    return "\n".join(lines)


@commands.command()
def evaluate(
    model: Annotated[str, typer.Argument(help=_VERSION, show_default=False)],
    file: Annotated[str, typer.Argument(help="Labelled rows, in any format that trains.", show_default=False)],
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Compare with it by the gate's test.")] = None,
    sets: SetOptions = None,
    cluster: OnCluster = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Score a registered model on a labelled file. No alias moves, and nothing is logged."""
    silence_libraries(verbose)
    from textmill.pipelines.commands.evaluate import evaluate as evaluate_model

    scores = evaluate_model(model, file, sets or (), against=against, cluster=cluster)
    print(scores.model_dump_json(indent=2) if as_json else printable("\n".join(_score_lines(scores))))


def _score_lines(scores: "Scores") -> list[str]:
    from textmill.pipelines.cli.output import interval_lines

    positive = "" if scores.positive is None else f" (positive class {scores.positive!r})"
    heading = f"{scores.model.name} version {scores.model.version} on {counted(scores.rows, 'row')}{positive}"
    lines = [f"{heading}, with 95% intervals:", *interval_lines(scores.metrics, scores.intervals)]
    if scores.against and scores.decision:
        verdict = f"Against {scores.against.name} version {scores.against.version}, it {_OUTCOMES[scores.decision]}."
        lines += ["", textwrap.fill(f"{verdict} {scores.reason}", 100)]
    return lines + [f"Warning: {warning}" for warning in scores.warnings]


@commands.command()
def export(
    model: Annotated[str, typer.Argument(help=_VERSION, show_default=False)],
    output: Annotated[str, typer.Option("-o", "--output", metavar="FOLDER", help="A new or empty folder.")],
    format: Annotated[str, typer.Option(metavar="hf|onnx", help="For transformers, or for ONNX Runtime.")] = "hf",
    cluster: OnCluster = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Write a registered model as a plain folder, with its temperature folded in and a model card."""
    silence_libraries(verbose)
    from textmill.pipelines.commands.export import export as export_model

    written = export_model(model, output, format, cluster=cluster)
    done = f"Wrote {written.model.name} version {written.model.version} to {written.folder}."
    lines = [f"{done} Its README.md says how to load it.", *(f"Warning: {warning}" for warning in written.warnings)]
    print(written.model_dump_json(indent=2) if as_json else printable("\n".join(lines)))
