"""Renders k8s/, and works out how a kubelet would start one of its containers."""

import base64
import functools
import re
import subprocess

import yaml

from support.tools import ROOT, tool

K8S = ROOT / "k8s"
OVERLAYS = sorted(f"overlays/{folder.name}" for folder in (K8S / "overlays").iterdir())


def render(folder):
    return list(yaml.safe_load_all(_built(folder)))


def find(objects, kind, name):
    (found,) = [item for item in objects if (item["kind"], item["metadata"]["name"]) == (kind, name)]
    return found


def launch_of(objects, kind, name):
    """The command and the environment of a workload's only container."""
    workload = find(objects, kind, name)
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    environment = {}
    for source in container.get("envFrom", []):
        if "secretRef" in source:
            environment |= secret(objects, source["secretRef"]["name"])
        else:
            environment |= find(objects, "ConfigMap", source["configMapRef"]["name"])["data"]
    for variable in container.get("env", []):
        match variable:
            case {"valueFrom": {"secretKeyRef": reference}}:
                value = secret(objects, reference["name"])[reference["key"]]
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}:
                value = workload["metadata"]["namespace"]
            case _:
                value = re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], variable["value"])
        environment[variable["name"]] = value
    return container.get("command"), environment


def secret(objects, name):
    return {key: base64.b64decode(value).decode() for key, value in find(objects, "Secret", name)["data"].items()}


@functools.cache
def _built(folder):
    done = subprocess.run([tool("kustomize"), "build", K8S / folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
