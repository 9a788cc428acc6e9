"""Argo Workflows and pod logs, cut down from those of KFP 2.15.0 and 2.17.0 to what textmill reads."""

import json
import zlib
from datetime import UTC, datetime, timedelta

from support.train_jobs import install

NAME = "reviews-x7k2p"
START = datetime(2026, 3, 2, 3, tzinfo=UTC)
BAD_IMAGE = 'ImagePullBackOff: Back-off pulling image "textmill:mistyped"'
NO_NODE = "Unschedulable: 0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
CRASHED = "main: Error (exit code 1)"
DRIVER_LOG = """\
I0302 03:00:41.102377      19 main.go:131] input ComponentSpec:{
F0302 03:00:41.305112      19 main.go:104] KFP driver: driver.Container(pipelineName=reviews, task="select") \
failed: producer task, "for-loop-3", not in tasks
time="2026-03-02T03:00:42.061Z" level=info msg="sub-process exited" argo=true error="<nil>"
Error: exit status 1
"""


def node(step, phase="Succeeded", message="", *, attempt=0, driver=False):
    """One pod's entry in a Workflow's status."""
    group = f"{NAME}.root.exit-handler-1{'.onExit' if step == 'finish' else ''}"
    name = f"{group}.{step}-driver" if driver else f"{group}.{step}.executor({attempt})"
    return {
        "id": f"{NAME}-{zlib.crc32(name.encode())}",
        "name": name,
        "type": "Pod",
        "templateName": "system-container-driver" if driver else "retry-system-container-impl",
        "phase": phase,
        "message": message,
    }


def pod_name(node):
    return node["id"].replace(NAME, f"{NAME}-{node['templateName']}")


def workflow(*nodes, name=NAME, cancelled=False, schedule=None, labels=None, parameters=None):
    """The nodes have started in this order, a minute apart."""
    started = [one | {"startedAt": (START + timedelta(minutes=n)).isoformat()} for n, one in enumerate(nodes)]
    metadata = {
        "name": name,
        "namespace": "ml",
        "creationTimestamp": START.isoformat(),
        "labels": {"pipeline/runid": f"run-of-{name}"} | (labels or {}),
    }
    if schedule:
        owner = {"apiVersion": "kubeflow.org/v1beta1", "kind": "ScheduledWorkflow", "name": schedule, "uid": schedule}
        metadata["ownerReferences"] = [owner]
    given = {"name": "runtime-config", "value": json.dumps({"parameterValues": parameters or {}})}
    spec = {"templates": [{"dag": {"tasks": [{"name": "root-driver", "arguments": {"parameters": [given]}}]}}]}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": metadata,
        "spec": spec | {"activeDeadlineSeconds": 0} if cancelled else spec,
        "status": {"nodes": {one["id"]: one for one in reversed(started)}},
    }


def install_workflows(kubernetes):
    """Gives a `Kubernetes` the kind Workflow, with no controller behind it."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Workflow", "plural": "workflows"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    install(kubernetes, kind | {"metadata": {"name": "workflows.argoproj.io"}, "spec": spec})
