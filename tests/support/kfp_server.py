"""The part of the KFP API that textmill calls, on 127.0.0.1, with its state in memory.

It refuses what the real server refuses, and checks bodies against the SDK's own models and protos.
It runs nothing by itself: `execute` gives a pipeline that it received to kfp.local.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import kfp_server_api
import yaml
from google.protobuf import json_format
from kfp import dsl
from kfp.kubernetes.kubernetes_executor_config_pb2 import KubernetesExecutorConfig
from kfp.pipeline_spec.pipeline_spec_pb2 import PipelineSpec, PlatformSpec

PAGE_SIZE = 2
"""Whatever the client asks for, so that every listing has to follow page tokens."""

_EXECUTE = """\
import json, sys
from kfp import components, local
local.init(local.SubprocessRunner(use_venv=False), pipeline_root="kfp")
components.load_component_from_file("pipeline.yaml")(**json.loads(sys.argv[1]))
"""


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


class Kfp:
    def __init__(self):
        self.url = None
        self.experiments, self.runs, self.recurring = {}, {}, {}
        self.requests = []
        """(method, path, query, body) of each request."""
        self.multi_user, self.token, self.namespaces, self.service_accounts = True, None, {"ml"}, set()
        self.login_page = False
        self.before = self.after = lambda method, path: None
        """Called around each request. They may change the state, or raise a Refusal."""

    @property
    def changes(self):
        return [(method, path) for method, path, _, _ in self.requests if method != "GET"]

    @property
    def enabled(self):
        return [run for run in self.recurring.values() if run["status"] == "ENABLED"]

    def answer(self, method, path, query, body, authorization):
        self.requests.append((method, path, query, body))
        if path == "healthz":
            return {"multi_user": self.multi_user}
        if self.token and authorization != f"Bearer {self.token}":
            raise Refusal(401, "Unauthenticated: the token is not valid")
        self.before(method, path)
        answer = self._route(method, re.split("[/:]", path), query, body)
        self.after(method, path)
        return answer

    def _route(self, method, path, query, body):
        match method, *path:
            case "GET", "experiments":
                names = [test["stringValue"] for test in json.loads(query.get("filter", "{}")).get("predicates", [])]
                found = [one for one in self.experiments.values() if not names or one["display_name"] in names]
                return self._page("experiments", found, query)
            case "POST", "experiments":
                _require_model("V2beta1Experiment", body)
                return _add(self.experiments, "experiment_id", body, namespace=self._namespace(body))
            case "POST", "runs":
                self._require_runnable("V2beta1Run", body)
                return _add(self.runs, "run_id", body, state="PENDING")
            case "GET", "runs", run_id:
                return _find(self.runs, run_id)
            case "GET", "recurringruns":
                return self._page("recurringRuns", self.recurring.values(), query)
            case "POST", "recurringruns":
                namespace = self._require_runnable("V2beta1RecurringRun", body)["namespace"]
                if not 1 <= int(body["max_concurrency"]) <= 10:
                    raise Refusal(400, "max_concurrency must be from 1 to 10")
                return _add(self.recurring, "recurring_run_id", body, status=f"{body['mode']}D", namespace=namespace)
            case "POST", "recurringruns", run_id, "enable" | "disable" as verb:
                _find(self.recurring, run_id)["status"] = f"{verb.upper()}D"
                return {}
            case "DELETE", "recurringruns", run_id:
                _find(self.recurring, run_id)
                del self.recurring[run_id]
                return {}
        raise Refusal(404, "Not Found")

    def _namespace(self, request):
        if not self.multi_user:
            return ""
        if not request.get("namespace"):
            raise Refusal(400, "A namespace is required in multi-user mode")
        if request["namespace"] not in self.namespaces:
            raise Refusal(403, "The user is not authorized")
        return request["namespace"]

    def _page(self, key, records, query):
        namespace, start = self._namespace(query), int(query.get("page_token") or 0)
        found, end = [record for record in records if record["namespace"] == namespace], start + PAGE_SIZE
        page = {key: found[start:end], "total_size": len(found)} if found else {}
        return page | ({"next_page_token": str(end)} if end < len(found) else {})

    def _require_runnable(self, model, body):
        _require_model(model, body)
        try:
            spec = json_format.ParseDict(body["pipeline_spec"]["pipeline_spec"], PipelineSpec())
            platform = json_format.ParseDict(body["pipeline_spec"]["platform_spec"], PlatformSpec())
            for executor in platform.platforms["kubernetes"].deployment_spec.executors.values():
                json_format.ParseDict(json_format.MessageToDict(executor), KubernetesExecutorConfig())
        except json_format.ParseError as error:
            raise Refusal(400, f"invalid v2 pipeline spec: {error}") from None
        parameters = body["runtime_config"]["parameters"]
        if set(parameters) - set(spec.root.input_definitions.parameters) or len(json.dumps(parameters)) > 10_000:
            raise Refusal(400, "The parameters don't fit the pipeline")
        if body.get("service_account") not in {None, *self.service_accounts}:
            raise Refusal(400, f"service account {body['service_account']} is not allowed")
        return _find(self.experiments, body["experiment_id"])


def _require_model(name, body):
    model = getattr(kfp_server_api, name)
    types = {model.attribute_map[field]: kind for field, kind in model.openapi_types.items()}
    for key, value in body.items():
        if key not in types:
            raise Refusal(400, f"unknown field {key!r}")
        if isinstance(value, dict) and hasattr(kfp_server_api, types[key]):
            _require_model(types[key], value)


def _add(records, key, body, **fields):
    record = body | fields | {key: str(uuid.uuid4())}
    records[record[key]] = record
    return record


def _find(records, key):
    if key not in records:
        raise Refusal(404, f"{key} was not found")
    return records[key]


@contextlib.contextmanager
def kfp_server(tls=None):
    """Yields a `Kfp`. `tls` is an SSLContext."""
    kfp = Kfp()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, raw = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length") or 0))
            path, query = url.path.removeprefix("/pipeline/apis/v2beta1/"), dict(parse_qsl(url.query))
            try:
                answer = kfp.answer(self.command, path, query, json.loads(raw or "{}"), self.headers["Authorization"])
                status, text = 200, json.dumps(answer)
            except Refusal as refusal:
                status, text = refusal.status, json.dumps({"message": refusal.message})
            if kfp.login_page:
                status, text = 200, "<html>Log in</html>"
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = do_DELETE = respond

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        kfp.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/pipeline"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield kfp
        finally:
            server.shutdown()


def execute(spec, parameters, run_id, folder):
    """Runs a pipeline spec with kfp.local, and returns the log. As on a cluster, the job id is the run's.

    Of this process's settings, steps get only the S3 keys, which a Secret would give them.
    """
    folder.mkdir()
    text = json.dumps(spec).replace(dsl.PIPELINE_JOB_ID_PLACEHOLDER, run_id)
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(json.loads(text)))
    placed = ("TEXTMILL_", "MLFLOW_TRACKING_", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(placed)}
    command = [sys.executable, "-c", _EXECUTE, json.dumps(parameters)]
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1500
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout
