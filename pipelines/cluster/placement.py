"""Gives each step's pod what the cluster profile says: resources, environment, secrets and its pool."""

import os
from typing import Any

from kfp import kubernetes
from kubernetes.utils import parse_quantity

from textmill.components import Steps
from textmill.config import train_job
from textmill.config.cluster import DISK_RESOURCE, Cluster, Gpu, Resources, load_cluster
from textmill.config.train_job import SecretVariable, TrainJobSettings
from textmill.runtime.environment import GPUS_VARIABLE
from textmill.runtime.pod import (
    DEPLOY_VARIABLE,
    KFP_ADDRESS_VARIABLE,
    MLFLOW_ADDRESS_VARIABLE,
    PRIVATE_PREFIX,
    escape_for_kubernetes,
)
from textmill.runtime.workflow import resources_key
from textmill.tracking import webhook

S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
MLFLOW_TOKEN_KEYS = ("MLFLOW_TRACKING_TOKEN",)
MLFLOW_PASSWORD_KEYS = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
HUB_KEY = "HF_TOKEN"
EXIT_HANDLER_SECONDS = 600
"""KFP can't cancel an exit handler, so one that doesn't start would keep its run going for ever."""


class Placement:
    """textmill's steps for a DAG on a cluster. `cluster` is a profile's path.

    `steps` has the components, on the profile's images. Pass each of their tasks to `place`.
    """

    def __init__(self, cluster: str | os.PathLike[str] | Cluster) -> None:
        self._cluster = cluster if isinstance(cluster, Cluster) else load_cluster(cluster)
        images = self._cluster.images
        self.steps = Steps(
            images.cpu,
            train_image=images.gpu if self._gpus("train") else None,
            evaluate_image=images.gpu if self._gpus("evaluate") else None,
            gpu_image=images.gpu,
        )

    def place(self, step: str, task: Any) -> Any:
        """Give `task`, a call of `steps.<step>`, its resources, pool, variables and retries, and return it."""
        cluster = self._cluster
        gpu = cluster.gpu
        resources: Resources = getattr(cluster.resources, resources_key(step))
        environment = _environment(cluster)
        if gpu and step == "train" and gpu.nodes > 1:
            resources = cluster.resources.finish  # this pod only starts and follows the TrainJob
            environment[train_job.VARIABLE] = _train_job_settings(cluster, gpu).model_dump_json()
        elif gpu and (step == "train" or self._gpus(step)):
            count = self._gpus(step)
            environment[GPUS_VARIABLE] = str(count)
            _put_on_pool(task, gpu, count)
        if step == "promote" and cluster.deploy:
            environment[DEPLOY_VARIABLE] = cluster.deploy.model_dump_json(exclude_defaults=True)
        task.set_caching_options(False)
        task.set_cpu_request(resources.cpu).set_cpu_limit(resources.cpu)
        task.set_memory_request(resources.memory).set_memory_limit(resources.memory)
        if resources.disk and not self._gpus(step):
            # KFP has no field for it, and passes on one resource of any name, which a pod with GPUs needs for those.
            task.set_accelerator_type(DISK_RESOURCE).set_accelerator_limit(int(parse_quantity(resources.disk)))
        _set_variables(task, environment, _secrets(cluster, step))
        for key, value in cluster.pods.labels.items():
            kubernetes.add_pod_label(task, key, value)
        for key, value in cluster.pods.annotations.items():
            kubernetes.add_pod_annotation(task, key, value)
        if cluster.image_pull_secrets:
            kubernetes.set_image_pull_secrets(task, cluster.image_pull_secrets)
        # finish fails on purpose after a failed run, and retrying that would only delay the news.
        if step == "finish":
            kubernetes.set_timeout(task, EXIT_HANDLER_SECONDS)
        elif cluster.retries:
            _set_retries(task, cluster)
        return task

    def _gpus(self, step: str) -> int:
        """Return the number of GPUs of the step's own pod. Those of a TrainJob's pods don't count."""
        gpu = self._cluster.gpu
        if gpu is None or gpu.count == 0:
            return 0
        if step == "train" and gpu.nodes == 1:
            return gpu.count
        if step == "evaluate_on_gpu" or (step == "evaluate" and gpu.evaluate is True):
            return 1
        return 0


def pipeline_root(cluster: Cluster) -> str | None:
    """Return the profile's pipeline root, with what KFP's launcher needs to reach an S3 service other than AWS."""
    if cluster.s3_endpoint and _launcher_shares_s3(cluster):
        return f"{cluster.pipeline_root}?region={cluster.region or 'us-east-1'}&use_path_style=true"
    return cluster.pipeline_root


def _set_variables(task: Any, environment: dict[str, str], secrets: list[SecretVariable]) -> None:
    for name, value in environment.items():
        # Kubernetes expands the value twice: in the driver's pod, and then in the step's.
        task.set_env_variable(name, escape_for_kubernetes(escape_for_kubernetes(value)))
    for variable in secrets:
        optional = True if variable.optional else None  # None leaves the field out, which KFP 2.14 doesn't know
        kubernetes.use_secret_as_env(task, variable.secret, {variable.key: variable.name}, optional)


def _set_retries(task: Any, cluster: Cluster) -> None:
    # The maximum counts from the start of the first attempt, and ends the retries and a running one too.
    # With it out of the way, a pause that doubled would grow to days.
    backoff = {"backoff_duration": "10s", "backoff_factor": 1, "backoff_max_duration": "8760h"}
    task.set_retry(cluster.retries, policy=cluster.retry_policy, **backoff)


def _put_on_pool(task: Any, gpu: Gpu, count: int) -> None:
    """Give a task `count` GPUs, the pool's node selector and tolerations, and shared memory."""
    if count:
        task.set_accelerator_type(gpu.resource).set_accelerator_limit(count)
    for label, value in gpu.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in gpu.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    # A container's own /dev/shm has 64 MB, too little for NCCL and for data loaders.
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory", size_limit=gpu.shared_memory)


def _environment(cluster: Cluster) -> dict[str, str]:
    """Return the variables of every step's pod, apart from those that come from Secrets."""
    variables = {
        "TEXTMILL_STORE": cluster.store,
        "MLFLOW_TRACKING_URI": cluster.mlflow,
        KFP_ADDRESS_VARIABLE: cluster.host,
        MLFLOW_ADDRESS_VARIABLE: cluster.client.mlflow,
        "AWS_ENDPOINT_URL": cluster.s3_endpoint,
        "AWS_DEFAULT_REGION": cluster.region,
    }
    return cluster.pods.env | {_name_in_pod(cluster, name): value for name, value in variables.items() if value}


def _name_in_pod(cluster: Cluster, variable: str) -> str:
    """Return the name that a variable has in a pod: an AWS_* one may get a prefix that hides it from KFP's launcher.

    The launcher reads AWS_* too, and must not be sent to the store's own S3 service unless its root is there.
    """
    if variable.startswith("AWS_") and not _launcher_shares_s3(cluster):
        return PRIVATE_PREFIX + variable
    return variable


def _launcher_shares_s3(cluster: Cluster) -> bool:
    """Return whether KFP's launcher may use the store's S3 settings: the service is AWS, or holds KFP's root too."""
    return cluster.s3_endpoint is None or (cluster.pipeline_root or "").startswith("s3://")


def _secrets(cluster: Cluster, step: str) -> list[SecretVariable]:
    """Return the variables that a step's pod gets from the profile's Secrets."""
    variables = []

    def add(secret: str | None, key: str, *, optional: bool = False) -> None:
        if secret:
            variables.append(SecretVariable(name=_name_in_pod(cluster, key), secret=secret, key=key, optional=optional))

    for key in S3_KEYS:
        add(cluster.secret, key)
    for key in (*MLFLOW_TOKEN_KEYS, *MLFLOW_PASSWORD_KEYS):
        add(cluster.mlflow_secret, key, optional=True)  # it holds a token or a password
    add(cluster.hub_secret, HUB_KEY)
    if step == "finish":
        # Optional, since a webhook's failure must not keep the exit handler from starting.
        add(cluster.webhook_secret, webhook.VARIABLE, optional=True)
        add(cluster.webhook_secret, webhook.SECRET_VARIABLE, optional=True)
    for key, secret in cluster.pods.secret_env.items():
        add(secret, key)
    return variables


def _train_job_settings(cluster: Cluster, gpu: Gpu) -> TrainJobSettings:
    image = cluster.images.gpu if gpu.count else cluster.images.cpu
    assert image
    return TrainJobSettings(
        runtime=gpu.runtime,
        image=image,
        nodes=gpu.nodes,
        gpus=gpu.count,
        gpu_resource=gpu.resource,
        resources=cluster.resources.train,
        shared_memory=gpu.shared_memory,
        node_selector=gpu.node_selector,
        tolerations=gpu.tolerations,
        service_account=cluster.service_account,
        image_pull_secrets=cluster.image_pull_secrets,
        environment=_environment(cluster),
        secrets=_secrets(cluster, "train"),
        labels=cluster.pods.labels,
        annotations=cluster.pods.annotations,
    )
