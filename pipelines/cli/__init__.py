"""The `textmill` command. Each command imports what it needs when it runs, so `--help` is instant."""

import signal
import sys
from typing import Annotated

import typer

from textmill import __version__
from textmill.pipelines.cli import cluster, local, runs, upkeep, versions
from textmill.runtime.disk import explaining_full_disk
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.redaction import redact_logs, without_credentials

app = typer.Typer(
    help="Retrain text models on Kubeflow Pipelines, or on this machine with the same DAG.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(local.commands)
app.add_typer(runs.commands)
app.add_typer(versions.commands)
app.add_typer(upkeep.commands)
app.add_typer(cluster.commands)


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"textmill {__version__}")
        raise typer.Exit


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    redact_logs()
    try:
        with explaining_full_disk():
            app()
    except TextmillError as error:
        from textmill.pipelines.display import printable

        print(f"error: {printable(without_credentials(str(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
