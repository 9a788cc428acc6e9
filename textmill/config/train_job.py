"""What the train step needs to start a trial on several nodes. The compiled pipeline carries it as JSON."""

from textmill.config.cluster import Resources, Toleration
from textmill.config.schema import Section

VARIABLE = "TEXTMILL_TRAIN_JOB"


class SecretVariable(Section):
    """An environment variable that is filled from a Secret's key."""

    name: str
    secret: str
    key: str | None = None
    """Default: the variable's name."""
    optional: bool = False


class TrainJobSettings(Section):
    """The parts of the cluster profile that a TrainJob's pods need."""

    runtime: str
    image: str
    nodes: int
    gpus: int
    """Per node. With 0, each node runs one process on its CPUs."""
    gpu_resource: str
    resources: Resources
    shared_memory: str
    node_selector: dict[str, str]
    tolerations: list[Toleration]
    service_account: str | None
    image_pull_secrets: list[str]
    environment: dict[str, str]
    secrets: list[SecretVariable]
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
