"""A real MLflow server that is killed in training, and an S3 that fails a fifth of all requests."""

import contextlib
import functools
import os
import shutil
import time
from collections.abc import Iterator

from benchmarks.faults.forking import Line, require
from benchmarks.faults.lab import Case, Lab
from benchmarks.faults.workloads import FIRST, LONG, STEPS, TASKS, Workload
from support.flaky_proxy import flaky_proxy
from support.mlflow_proxy import mlflow_server
from support.servers import free_port
from support.services import status_of

_LIMIT_SECONDS = 60


class _Server(contextlib.ExitStack):
    """An MLflow server that `close` kills. It comes back at the same address, with the same database."""

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self._folder = shutil.copytree(lab.empty_home, lab.folder / f"server-{lab.store}")
        self._port = free_port()

    def start(self) -> str:
        """Start the server unless it runs, and return its URL."""
        url = f"http://127.0.0.1:{self._port}"
        if status_of(f"{url}/health") != 200:
            self.enter_context(mlflow_server(self._folder, port=self._port))
        return url


def of_mlflow(lab: Lab, seed: int, short: bool) -> Iterator[Case]:
    """Yield the cases in which MLflow goes down in training, for a while or for good."""
    with _Server(lab) as server:
        if not short or lab.store == "folder":
            yield Case("MLflow down for a while", "in training", lambda: _for_a_while(lab, server))
        if not short:
            yield Case("MLflow down for good", "from training on", lambda: _for_good(lab, server))


def _for_a_while(lab: Lab, server: _Server) -> None:
    expected = lab.unbroken(FIRST)
    name = "paused"
    lab.prepare(FIRST)
    os.environ["MLFLOW_TRACKING_URI"] = server.start()
    child = lab.start(lab.attempt(FIRST.varied(name, {"name": name}), paced=True).steps)
    for step in range(1, STEPS + 1):
        child.until("stepped", step)
        if step == 3:
            server.close()
        elif step == STEPS - 3:
            require("takes no metrics" in child.log.read_text(), "the run gave no warning")
            server.start()
        elif 3 < step < STEPS - 3 and "takes no metrics" not in child.log.read_text():
            time.sleep(1.5)  # metrics are sent every few seconds, and some have to meet the outage
        child.go_on()
    lab.require_unharmed(expected, child.result(), [child], name)


def _for_good(lab: Lab, server: _Server) -> str:
    """Through the real command, since the start of each later step counts towards the minute."""
    expected = lab.unbroken(LONG)
    name = "stranded"
    workload = LONG.varied(name, {"name": name})
    lab.prepare(workload)
    os.environ["MLFLOW_TRACKING_URI"] = server.start()
    stranded = lab.start(lab.attempt(workload).command)
    stranded.until_it_prints(" 15  validation")
    server.close()
    last_line = f"step {workload.overrides['train.max_steps']}  validation"
    require(last_line not in stranded.log.read_text(), "training ended before MLflow did")
    stranded.until_it_prints(last_line)
    trained = time.monotonic()
    status = stranded.join()
    seconds = time.monotonic() - trained
    require(
        status == 1 and "is down" in stranded.log.read_text(), f"status {status}: {stranded.log.read_text()[-300:]}"
    )
    require(seconds < _LIMIT_SECONDS, f"the run ended {seconds:.0f} s after its training")

    server.start()
    rerun = lab.start(lab.attempt(workload).steps)
    result = rerun.result()
    require(not rerun.told("stepped"), "the next run trained again")
    lab.require_unharmed(expected, result, [], name)
    return f"ended {seconds:.0f} s after training"


def of_s3(lab: Lab, seed: int, short: bool) -> Iterator[Case]:
    """Yield the cases in which a proxy fails a fifth of the requests to S3."""
    if lab.store == "minio":
        for number, workload in enumerate(TASKS[: 1 if short else 3]):
            run = functools.partial(_through_proxy, lab, workload, 10 * seed + number)
            yield Case("a fifth of S3 requests fail", workload.name, run)


def _through_proxy(lab: Lab, workload: Workload, seed: int) -> str:
    def relay(line: Line) -> tuple[int, int]:
        with flaky_proxy(os.environ["AWS_ENDPOINT_URL"], 0.2, seed) as proxy:
            line.tell("url", proxy.url)
            line.wait()
        return proxy.outcomes.total() - proxy.outcomes[None], proxy.outcomes.total()

    expected = lab.unbroken(workload)
    lab.prepare(workload)
    proxy = lab.start(relay)
    child = lab.start(lab.attempt(workload, environment={"AWS_ENDPOINT_URL": next(proxy.follow()).value}).steps)
    lab.require_unharmed(expected, child.result(), [child])
    proxy.go_on()
    failed, requests = proxy.result()
    require(failed > requests / 10, f"only {failed} of {requests} requests failed")
    return f"{failed} of {requests} failed"
