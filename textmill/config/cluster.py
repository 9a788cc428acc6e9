"""Where to run: the cluster profile. It holds names and addresses, and never a credential."""

from typing import Literal

from textmill.config.schema import Count, Section, Text


class Toleration(Section):
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Text | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Images(Section):
    cpu: str
    """The image of every step that has no GPU."""
    gpu: str | None = None
    """The CUDA image."""


class Resources(Section):
    cpu: Text
    memory: Text


class Gpu(Section):
    count: Count = 1
    """GPUs per pod. More than one trains with DDP."""
    nodes: Count = 1
    """Pods per trial. More than one needs Kubeflow Trainer."""
    resource: str = "nvidia.com/gpu"
    """The name under which nodes offer their GPUs."""
    node_selector: dict[str, Text] = {}
    """Labels of the GPU pool's nodes."""
    tolerations: list[Toleration] = []
    """For the pool's taints, as in a pod."""
    shared_memory: str = "2Gi"
    """The size of /dev/shm. It counts against the pod's memory."""
    evaluate: bool = False
    """Whether evaluate gets one GPU too."""
    runtime: str = "torch-distributed"
    """The ClusterTrainingRuntime of a TrainJob."""


class Cluster(Section):
    host: str
    """The address of the Kubeflow Pipelines API."""
    namespace: str | None = None
    """Where runs are created."""
    store: str
    """An `s3://` prefix."""
    s3_endpoint: str | None = None
    """For S3 services other than AWS."""
    mlflow: str
    """The MLflow server, as pods reach it."""
    secret: str | None = None
    """A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. None with IRSA or workload identity."""
    images: Images
    parallelism: Count = 1
    """Trials at once."""
    gpu: Gpu | None = None
    """The GPU pool. Without it, training runs on CPUs."""
