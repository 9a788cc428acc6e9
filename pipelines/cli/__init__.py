"""The `textmill` command. A command's docstring is its `--help` text.

Each command imports the module that does its work only when it runs. That keeps torch, MLflow and kfp out of `--help`,
and lets `silence_libraries` act before they are loaded.
"""

import io
import signal
import sys
from typing import Annotated

import typer

from textmill import __version__
from textmill.pipelines.cli import cluster, gc, local, models, runs, versions
from textmill.pipelines.display import printable
from textmill.runtime.disk import explaining_full_disk
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.garbage import make_full_collections_rare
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
app.add_typer(models.commands)
app.add_typer(gc.commands)
app.add_typer(cluster.commands)


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"textmill {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command line. An explained failure prints its message, and exits with 2 for a mistake or else with 1."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8, whatever the locale
    make_full_collections_rare()
    redact_logs()
    try:
        with explaining_full_disk():
            app()
    except TextmillError as error:
        print(f"error: {printable(without_credentials(str(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
