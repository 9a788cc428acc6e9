"""Settings for a TrainJob, and the service account's files as a pod has them."""

import shutil

from support.kubernetes import custom_resource
from textmill.config.train_job import TrainJobSettings
from textmill.jobs.job import Job
from textmill.runtime import kubernetes_api
from textmill.steps.train import train_job
from textmill.store.entries import Store

SETTINGS = TrainJobSettings(
    runtime="torch-distributed",
    image="textmill:0.1.0-cuda",
    nodes=2,
    gpus=4,
    gpu_resource="nvidia.com/gpu",
    resources={"cpu": "6", "memory": "24Gi"},
    shared_memory="2Gi",
    node_selector={"pool": "a100"},
    tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    service_account="textmill",
    image_pull_secrets=["registry"],
    environment={"TEXTMILL_STORE": "s3://acme/textmill"},
    secrets=[{"name": "AWS_ACCESS_KEY_ID", "secret": "textmill-s3"}],
)


def enter_pod(patch, folder, port, token, certificate):
    """Makes this process look like a pod in the namespace ml. Returns the account's folder."""
    (folder / "token").write_text(token)
    (folder / "namespace").write_text("ml")
    shutil.copy(certificate, folder / "ca.crt")
    patch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    patch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    patch.setattr(kubernetes_api, "ACCOUNT", folder)
    patch.setattr(train_job, "_POLL_SECONDS", 0.1)
    return folder


def new_job(folder):
    return Job(Store.open(str(folder / "store")), "job")


def definition(spec=None):
    """A TrainJob CRD whose spec has this schema."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "properties": {"spec": spec or anything, "status": anything}}
    return custom_resource("trainer.kubeflow.org", "v1alpha1", "TrainJob", schema, subresources={"status": {}})


def install(kubernetes, crd):
    kubernetes.apply(crd)
    name, kind = f"crd/{crd['metadata']['name']}", crd["spec"]["names"]["kind"]
    kubernetes.kubectl("wait", f"--for=jsonpath={{.status.acceptedNames.kind}}={kind}", name)
    kubernetes.kubectl("wait", "--for=condition=Established", name)
