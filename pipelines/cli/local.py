"""Commands that work on this machine: run, check, predict, ui and init."""

from pathlib import Path
from typing import Annotated

import typer

from textmill.pipelines.cli.options import (
    AsJson,
    Force,
    OnCluster,
    RequirePromotion,
    SetOptions,
    StoreLocation,
    Target,
    Verbose,
)
from textmill.pipelines.cli.quiet import silence_libraries
from textmill.pipelines.commands.ui import HOST, require_free_port, runs_page, serve
from textmill.pipelines.display import display
from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError, UserError
from textmill.tracking.links import runs_link

commands = typer.Typer()


@commands.command()
def run(
    target: Annotated[str | None, typer.Argument(help="A config file, or simply a data file.")] = None,
    example: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run a bundled example, such as sentiment.")
    ] = None,
    sets: SetOptions = None,
    store: StoreLocation = None,
    force: Force = False,
    processes: Annotated[int, typer.Option(min=1, metavar="N", help="Train with DDP over N processes.")] = 1,
    require_promotion: RequirePromotion = False,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Run the whole DAG on this machine."""
    from textmill.pipelines.cli.output import print_result
    from textmill.pipelines.local.runner import run_and_show
    from textmill.tasks.loading import example_config

    if (target is None) == (example is None):
        raise UserError("Name either a config or data file, or an example: textmill run --example sentiment")
    silence_libraries(verbose)
    config_or_data = target or example_config(example or "")
    try:
        with display(plain=verbose) as show:
            result = run_and_show(config_or_data, sets or (), store, force, processes, show, verbose)
    except KeyboardInterrupt:
        raise TextmillError("Interrupted. Repeat the same command to resume from the last checkpoint.") from None
    print_result(result, as_json, require_promotion)


@commands.command()
def check(target: Target, sets: SetOptions = None, as_json: AsJson = False) -> None:
    """Show how the data is understood, without training."""
    from textmill.pipelines.cli.output import print_check
    from textmill.pipelines.commands.check import check as check_data

    silence_libraries()
    found = check_data(target, sets or ())
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        print_check(found)


@commands.command()
def predict(
    model: Annotated[str, typer.Argument(help="name (its champion), name@alias or name/3.", show_default=False)],
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", show_default=False)] = None,
    file: Annotated[str | None, typer.Option(metavar="F", help="Predict every row of a data file.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the rows with their predictions to a .jsonl, .parquet or .csv."),
    ] = None,
    sets: SetOptions = None,
    temperature: Annotated[
        float | None, typer.Option(min=0, help="For causal-lm and instruct. 0 takes the likeliest token.")
    ] = None,
    top_k: Annotated[
        int | None,
        typer.Option(min=0, help="Give only this many likeliest labels or fillers, or draw from as many tokens."),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="For causal-lm and instruct.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="For causal-lm and instruct.")] = None,
    cluster: OnCluster = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Predict with a registered model."""
    if bool(texts) == (file is not None):
        raise UserError("Give either texts or --file, as in: textmill predict reviews 'A fine read.'")
    if file is None and (output or sets):
        raise UserError("--output and --set go with --file. Name a file, or leave them out.")
    if output and as_json:
        raise UserError("Give either --output, which writes a file, or --json, which prints.")
    silence_libraries(verbose)
    from textmill.pipelines.cli.output import print_predictions
    from textmill.pipelines.commands.predict import Predictor, predict_file

    given = {"temperature": temperature, "top_k": top_k, "seed": seed, "max_new_tokens": max_new_tokens}
    params = {name: value for name, value in given.items() if value is not None}
    if file and output:
        predict_file(model, file, output, sets or (), params, cluster=cluster)
        return
    predictor = Predictor(model, params, cluster)
    if texts:
        print_predictions(predictor.task, zip(texts, predictor.predict_texts(texts), strict=True), as_json)
    else:
        print_predictions(predictor.task, predictor.predict_source(file or "", sets or ()), as_json)


@commands.command()
def ui(
    name: Annotated[
        str | None, typer.Argument(help="The model whose runs the link opens. Default: the latest run's.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
) -> None:
    """Serve the MLflow UI for the runs on this machine."""
    environment = Environment.from_environment()
    silence_libraries()
    if environment.mlflow_is_server:
        address = environment.shown_tracking_uri.rstrip("/")
        link = runs_page(environment, address, name) if name else runs_link(address, None)
        print(f"Your MLflow has its own UI: {link}")
        return
    if not environment.mlflow_exists:
        raise UserError(
            f"There are no runs in {environment.home}. Start one with `textmill run`, or set TEXTMILL_HOME."
        )
    require_free_port(port)
    link = runs_page(environment, f"http://{HOST}:{port}", name)
    print(f"The MLflow UI starts in a few seconds, and stops with Ctrl-C: {link}", flush=True)
    serve(environment, port)


@commands.command()
def init(
    data: Annotated[str | None, typer.Argument(help="A data file to fill the config in from.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("textmill.yaml"),
) -> None:
    """Write a config to start from."""
    from textmill.pipelines.commands.init import write_config

    silence_libraries()
    write_config(output, data)
    next_step = "Train" if data else "Name your data in it, then train"
    print(f"Wrote {output}. {next_step} with: textmill run {output}")
