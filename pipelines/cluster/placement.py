"""Gives each step's pod what the cluster profile says: resources, environment, secrets and its pool."""

import os
from typing import Any

from kfp import kubernetes

from textmill import webhook
from textmill.components import Steps
from textmill.config import train_job
from textmill.config.cluster import Cluster, Gpu, Resources, load_cluster
from textmill.config.train_job import SecretVariable, TrainJobSettings
from textmill.gpus import GPUS_VARIABLE

S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
MLFLOW_KEYS = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
HUB_KEY = "HF_TOKEN"


class Placement:
    """textmill's steps for a DAG on a cluster. `cluster` is a profile's path.

    `steps` has the components, on the profile's images. Pass each of their tasks to `place`.
    """

    def __init__(self, cluster: str | os.PathLike[str] | Cluster) -> None:
        self._cluster = cluster = cluster if isinstance(cluster, Cluster) else load_cluster(cluster)
        self.steps = Steps(
            cluster.images.cpu,
            train_image=cluster.images.gpu if self._gpus("train") else None,
            evaluate_image=cluster.images.gpu if self._gpus("evaluate") else None,
        )

    def place(self, step: str, task: Any) -> Any:
        """Sets up `task`, a call of `steps.<step>`, and returns it."""
        cluster, gpu = self._cluster, self._cluster.gpu
        resources: Resources = getattr(cluster.resources, step)
        environment = _environment(cluster)
        if gpu and step == "train" and gpu.nodes > 1:
            resources = cluster.resources.finish
            environment[train_job.VARIABLE] = _train_job(cluster, gpu).model_dump_json()
        elif gpu and (count := self._gpus(step)):
            environment[GPUS_VARIABLE] = str(count)
            _put_on_pool(task, gpu, count)
        task.set_caching_options(False)
        task.set_cpu_request(resources.cpu).set_cpu_limit(resources.cpu)
        task.set_memory_request(resources.memory).set_memory_limit(resources.memory)
        for name, value in environment.items():
            task.set_env_variable(name, value)
        for variable in _secrets(cluster, step):
            kubernetes.use_secret_as_env(task, variable.secret, {variable.name: variable.name}, variable.optional)
        if cluster.image_pull_secrets:
            kubernetes.set_image_pull_secrets(task, cluster.image_pull_secrets)
        # finish fails on purpose after a failed run, and retrying that would only delay the news.
        if cluster.retries and step != "finish":
            # No policy unless asked: a KFP that is older than this field refuses the whole pipeline.
            task.set_retry(cluster.retries, backoff_duration="10s", policy=cluster.retry_policy)
        return task

    def _gpus(self, step: str) -> int:
        """The GPUs of the step's own pod."""
        gpu = self._cluster.gpu
        if gpu and step == "train" and gpu.nodes == 1:
            return gpu.count
        return 1 if gpu and step == "evaluate" and gpu.evaluate else 0


def _put_on_pool(task: Any, gpu: Gpu, count: int) -> None:
    task.set_accelerator_type(gpu.resource).set_accelerator_limit(count)
    for label, value in gpu.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in gpu.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    # A container's own /dev/shm has 64 MB, too little for NCCL and for data loaders.
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", medium="Memory", size_limit=gpu.shared_memory)


def _environment(cluster: Cluster) -> dict[str, str]:
    variables = {
        "TEXTMILL_STORE": cluster.store,
        "MLFLOW_TRACKING_URI": cluster.mlflow,
        "AWS_ENDPOINT_URL": cluster.s3_endpoint,
        "AWS_DEFAULT_REGION": cluster.region,
    }
    return {name: value for name, value in variables.items() if value}


def _secrets(cluster: Cluster, step: str) -> list[SecretVariable]:
    wanted = [(cluster.secret, key, False) for key in S3_KEYS]
    wanted += [(cluster.mlflow_secret, key, True) for key in MLFLOW_KEYS]  # it holds a token or a password
    wanted += [(cluster.hub_secret, HUB_KEY, False)]
    # Optional, since a webhook's failure must not keep the exit handler from starting.
    wanted += [(cluster.webhook_secret, webhook.VARIABLE, True)] if step == "finish" else []
    return [SecretVariable(name=key, secret=secret, optional=optional) for secret, key, optional in wanted if secret]


def _train_job(cluster: Cluster, gpu: Gpu) -> TrainJobSettings:
    assert cluster.images.gpu
    return TrainJobSettings(
        runtime=gpu.runtime,
        image=cluster.images.gpu,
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
    )
