"""Serves one fine-tuned MiniLM on torch, on ONNX and in int8. docs/deploying.md has the figures.

    python benchmarks/serving.py --data FOLDER --home HOME speed      # one short text, and batches, in turns
    python benchmarks/serving.py --data FOLDER --home HOME servers    # the test score, from servers without torch

FOLDER holds banking77 as its authors publish it. HOME keeps the three versions, so that only the first call trains.
`servers` installs the model's requirements, and then MLServer, into a new environment.
The script exits with 1 if an aim is missed.
"""

import argparse
import contextlib
import functools
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd

from textmill import pipelines
from textmill.jobs.records import Result

VERSIONS = {
    "torch": {},
    "fp32": {"export.format": "onnx", "export.int8": False},
    "int8": {"export.format": "onnx", "export.int8": True},
}
LEAST_SPEED_UP = {"fp32": 3, "int8": 5}
_SHORT_TEXT = "My card has not arrived yet."
_ROUNDS = 15
_CALLS_IN_A_ROUND = 40
_BATCHED_ROWS = 1000


def register(data: Path, home: Path) -> dict[str, Result]:
    """Return the result of each version. They share one trial."""
    os.environ["TEXTMILL_HOME"] = str(home)
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{home}/mlflow.db"
    keys = {"name": "banking", "data.test": str(data / "banking77" / "test.csv"), "data.max_train_rows": 1000}
    keys["model.name"] = "sentence-transformers/all-MiniLM-L6-v2"
    results = {}
    for name, export in VERSIONS.items():
        file = home / f"{name}.json"
        if not file.exists():
            result = pipelines.run(data / "banking77" / "train.csv", keys | export)
            file.write_text(result.model_dump_json())
        results[name] = Result.model_validate_json(file.read_text())
    return results


def speed(results: dict[str, Result], test: pd.DataFrame, against: str | None) -> bool:
    """Time `predict` of each version as MLflow loads it, and return whether ONNX is as much faster as it should be.

    It is held against the version on torch, or against the model at the URI `against`.
    """
    models = {name: mlflow.pyfunc.load_model(_uri(result)) for name, result in results.items()}
    if against:
        models["other"] = mlflow.pyfunc.load_model(against)
    times: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(_ROUNDS):
        for name, model in models.items():
            time.sleep(0.2)  # until the threads of the one before have stopped spinning
            times[name] += [_seconds(model, [_SHORT_TEXT]) for _ in range(_CALLS_IN_A_ROUND)]
    medians = {name: statistics.median(found) for name, found in times.items()}
    usual = medians["other" if against else "torch"]
    texts = test["text"].sample(_BATCHED_ROWS, random_state=0).tolist()
    labels = {name: model.predict(texts)["label"] for name, model in models.items()}
    for name, model in models.items():
        rate = len(texts) / min(_seconds(model, texts) for _ in range(3))
        print(
            f"{name:6}{1000 * medians[name]:6.2f} ms, {usual / medians[name]:.2f} times as fast; "
            f"{rate:,.0f} rows/s; same label as torch {(labels[name] == labels['torch']).mean():.1%}"
        )
    for name, result in results.items():
        print(f"{name:6}test accuracy {result.metrics['accuracy']:.4f}. {result.export or ''}")
    return all(usual / medians[name] >= least for name, least in LEAST_SPEED_UP.items())


def servers(results: dict[str, Result], test: pd.DataFrame) -> bool:
    """Ask both servers about every test row, and return whether each gives the accuracy that the run reported."""
    agrees = True
    with tempfile.TemporaryDirectory() as scratch:
        programs = Path(scratch, "venv", "bin")
        venv.create(programs.parent, with_pip=True)
        folders = {name: mlflow.artifacts.download_artifacts(_uri(results[name])) for name in LEAST_SPEED_UP}
        install = [programs / "pip", "install", "--quiet", "-r", f"{folders['int8']}/requirements.txt"]
        for ask, more in ((_ask_mlflow, []), (_ask_mlserver, ["mlserver", "mlserver-mlflow"])):
            subprocess.run([*install, *more], check=True)
            installed = subprocess.check_output([programs / "pip", "freeze"], text=True).lower().split()
            assert not [line for line in installed if line.startswith(("torch", "transformers", "textmill"))]
            size = sum(file.lstat().st_size for file in programs.parent.rglob("*"))
            print(f"{size / 1e6:,.0f} MB installed:", *(line for line in installed if line.startswith("ml")))
            for name, folder in folders.items():
                accuracy = (test["category"] == ask(programs, folder, test["text"].tolist())).mean()
                reported = results[name].metrics["accuracy"]
                print(f"  {name}: accuracy {accuracy:.6f}, and the run reported {reported:.6f}")
                agrees &= abs(accuracy - reported) < 1e-9
    return agrees


def _ask_mlflow(programs: Path, folder: str, texts: list[str]) -> list[str]:
    port = _free_port()
    command = ["mlflow", "models", "serve", "-m", folder, "--env-manager=local", "--host=127.0.0.1", f"--port={port}"]
    with _serving(programs, command, f"http://127.0.0.1:{port}/ping", {}):
        answer = _post(f"http://127.0.0.1:{port}/invocations", {"inputs": texts})
    return [prediction["label"] for prediction in answer["predictions"]]


def _ask_mlserver(programs: Path, folder: str, texts: list[str]) -> list[str]:
    """Start MLServer with the variables that KServe and k8s/serving give it, and ask by the Open Inference Protocol."""
    port = _free_port()
    settings = {
        **{"HOST": "127.0.0.1", "HTTP_PORT": port, "GRPC_PORT": _free_port(), "METRICS_PORT": _free_port()},
        **{"MODEL_IMPLEMENTATION": "mlserver_mlflow.MLflowRuntime", "MODEL_NAME": "banking", "MODEL_URI": folder},
        "PARALLEL_WORKERS": 0,
    }
    variables = {f"MLSERVER_{name}": str(value) for name, value in settings.items()}
    address = f"http://127.0.0.1:{port}/v2/models/banking"
    with _serving(programs, ["mlserver", "start", folder], f"{address}/ready", variables):
        request = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [len(texts)], "data": texts}]}
        answer = _post(f"{address}/infer", request)
    return next(output["data"] for output in answer["outputs"] if output["name"] == "label")


@contextlib.contextmanager
def _serving(programs: Path, command: list[str], probe: str, variables: dict[str, str]) -> Iterator[None]:
    environment = {"PATH": f"{programs}:{os.defpath}", "MLFLOW_DISABLE_TELEMETRY": "true", **variables}
    server = subprocess.Popen(command, env=environment, cwd=programs.parent, start_new_session=True)
    try:
        for _ in range(240):
            with contextlib.suppress(OSError), urllib.request.urlopen(probe):
                break
            if server.poll() is not None:
                sys.exit(f"{command[0]} has ended with status {server.returncode}.")
            time.sleep(0.5)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _post(url: str, body: Any) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _seconds(model: Any, texts: list[str]) -> float:
    start = time.perf_counter()
    model.predict(texts)
    return time.perf_counter() - start


def _uri(result: Result) -> str:
    return f"models:/{result.model.name}/{result.model.version}"


def main() -> None:
    """Run the part that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--against", metavar="URI", help="the model to time against, such as an earlier release's")
    parser.add_argument("part", choices=["register", "speed", "servers"])
    arguments = parser.parse_args()
    results = register(arguments.data, arguments.home.absolute())
    test = pd.read_csv(arguments.data / "banking77" / "test.csv")
    parts = {"speed": functools.partial(speed, against=arguments.against), "servers": servers}
    if arguments.part in parts and not parts[arguments.part](results, test):
        sys.exit(1)


if __name__ == "__main__":
    main()
