"""The part of the KFP API that textmill calls, on 127.0.0.1, with its state in memory.

It refuses what the real server of its `version` refuses, has that one's known faults, and checks bodies against the
SDK's own models and protos. `make test-live` runs against a real one.
It runs nothing by itself: `execute` gives a pipeline that it received to kfp.local.
"""

import contextlib
import email
import json
import os
import re
import subprocess
import sys
import threading
import uuid
from datetime import UTC, datetime, timedelta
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
        self.version = (2, 17)
        self.experiments, self.runs, self.recurring, self.pipelines = {}, {}, {}, {}
        self.workflows, self.logs = {}, {}
        """A Workflow for each run that Argo has taken up, by the run's id, and a log for each pod, by its name."""
        self._missed = set()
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

    def come_due(self):
        """Lets a time of every schedule pass. Returns the runs that this starts."""
        self._missed |= {key for key, schedule in self.recurring.items() if schedule["status"] != "ENABLED"}
        return [self._fire(schedule) for schedule in self.enabled]

    def answer(self, method, path, query, body, authorization):
        self.requests.append((method, path, query, body))
        if path == "healthz":
            return {"multi_user": self.multi_user, "tag_name": "{}.{}.0".format(*self.version)}
        if self.token and authorization != f"Bearer {self.token}":
            raise Refusal(401, "Unauthenticated: the token is not valid")
        self.before(method, path)
        answer = self._route(method, re.split("[/:]", path), query, body)
        self.after(method, path)
        return answer

    def _route(self, method, path, query, body):
        match method, *path:
            case "GET", "experiments":
                return self._page("experiments", _filtered(self.experiments.values(), query), query)
            case "GET", "experiments", experiment_id:
                return _find(self.experiments, experiment_id)
            case "POST", "experiments":
                _require_model("V2beta1Experiment", body)
                return _add(self.experiments, "experiment_id", body, namespace=self._namespace(body))
            case "GET", "pipelines":
                return self._page("pipelines", _filtered(self.pipelines.values(), query), query)
            case "POST", "pipelines", "upload":
                named = dict.fromkeys(["name", "display_name"], query["name"])
                return _add(self.pipelines, "pipeline_id", body | named, namespace=self._namespace(query))
            case "POST", "runs":
                self._require_runnable("V2beta1Run", body)
                return _add(self.runs, "run_id", body, state="PENDING")
            case "GET", "runs":
                runs = [run for run in self.runs.values() if query.get("experiment_id") in (None, run["experiment_id"])]
                return {"runs": _filtered(runs, query)[::-1][: int(query["page_size"])]}
            case "GET", "runs", run_id:
                return _find(self.runs, run_id)
            case "POST", "runs", run_id, "terminate":
                _find(self.runs, run_id)["state"] = "CANCELING"  # and then FAILED, never CANCELED
                self.workflows.get(run_id, {}).get("spec", {})["activeDeadlineSeconds"] = 0
                return {}
            case "GET", "v1beta1", "runs", run_id:
                workflow = self.workflows.get(run_id)
                return {"pipeline_runtime": {"workflow_manifest": json.dumps(workflow)} if workflow else {}}
            case "GET", "v1alpha1", "runs", _, "nodes", pod, "log":
                return self.logs.get(pod, '{"error_message": "Failed to read logs"}')
            case "GET", "recurringruns":
                return self._page("recurringRuns", self.recurring.values(), query)
            case "GET", "recurringruns", schedule_id:
                return _find(self.recurring, schedule_id)
            case "POST", "recurringruns":
                return self._add_schedule(body)
            case "POST", "recurringruns", schedule_id, "enable" | "disable" as verb:
                schedule = _find(self.recurring, schedule_id)
                schedule["status"] = f"{verb.upper()}D"
                if verb == "enable" and schedule_id in self._missed:
                    self._missed.remove(schedule_id)
                    self._fire(schedule)
                return {}
            case "DELETE", "recurringruns", schedule_id:
                return self._delete_schedule(schedule_id, query)
        raise Refusal(404, "Not Found")

    def _add_schedule(self, body):
        namespace = self._require_runnable("V2beta1RecurringRun", body)["namespace"]
        if not 1 <= int(body["max_concurrency"]) <= 10:
            raise Refusal(400, "max_concurrency must be from 1 to 10")
        if self.version < (2, 17) and set(body.get("pipeline_version_reference", {})) != {"pipeline_id"}:
            self.service_accounts.add("pipeline-runner")
            body = body | {"service_account": "pipeline-runner"}
        return _add(self.recurring, "recurring_run_id", body, status=f"{body['mode']}D", namespace=namespace)

    def _delete_schedule(self, schedule_id, query):
        _find(self.recurring, schedule_id)
        del self.recurring[schedule_id]
        if self.version < (2, 16) or query.get("propagation_policy") != "ORPHAN":
            for run in self.runs.values():
                if run.get("recurring_run_id") == schedule_id and run["state"] in ("PENDING", "RUNNING"):
                    run["state"] = "FAILED"
        return {}

    def _fire(self, schedule):
        inherited = {key: schedule.get(key) for key in ("experiment_id", "recurring_run_id", "service_account")}
        return _add(self.runs, "run_id", inherited, state="RUNNING")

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
        given = body.get("pipeline_spec") or _find(self.pipelines, body["pipeline_version_reference"]["pipeline_id"])
        unknown = {'"policy":': (2, 18), '"optional":': (2, 15)}
        if any(field in json.dumps(given) and self.version < since for field, since in unknown.items()):
            raise Refusal(500, "unknown template format: pipeline spec is invalid")
        try:
            spec = json_format.ParseDict(given["pipeline_spec"], PipelineSpec())
            platform = json_format.ParseDict(given["platform_spec"], PlatformSpec())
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
    created = datetime.now(UTC) + timedelta(microseconds=len(records))
    record = {"created_at": created.isoformat()} | body | fields | {key: str(uuid.uuid4())}
    records[record[key]] = record
    return record


def _filtered(records, query):
    for test in json.loads(query.get("filter", "{}")).get("predicates", []):
        wants_equal = test["operation"] != "NOT_EQUALS"
        records = [one for one in records if (one.get(test["key"], "") == test["stringValue"]) == wants_equal]
    return records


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
            path, query = re.sub("^/pipeline/apis/(v2beta1/)?", "", url.path), dict(parse_qsl(url.query))
            body = self.uploaded(raw) if path == "pipelines/upload" else json.loads(raw or "{}")
            try:
                answer = kfp.answer(self.command, path, query, body, self.headers["Authorization"])
                status, text = 200, answer if isinstance(answer, str) else json.dumps(answer)
            except Refusal as refusal:
                status, text = refusal.status, json.dumps({"message": refusal.message})
            if kfp.login_page:
                status, text = 200, "<html>Log in</html>"
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        def uploaded(self, raw):
            form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + raw)
            spec, platform = yaml.load_all(form.get_payload(0).get_payload(), yaml.CSafeLoader)
            return {"pipeline_spec": spec, "platform_spec": platform}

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
    text = text.replace("$$", "$").replace("$$", "$")  # as Kubernetes does, in a driver's pod and in the step's
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(json.loads(text)))
    placed = ("TEXTMILL_", "MLFLOW_TRACKING_", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(placed)}
    command = [sys.executable, "-c", _EXECUTE, json.dumps(parameters)]
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1500
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout
