"""What the train step needs to start a trial on several nodes. The compiled pipeline carries it as JSON."""

from textmill.config.cluster import Resources, Toleration
from textmill.config.schema import Section

VARIABLE = "TEXTMILL_TRAIN_JOB"


class SecretVariable(Section):
    """An environment variable that is filled from a Secret's key of the same name."""

    name: str
    secret: str
    optional: bool = False


class TrainJobSettings(Section):
    runtime: str
    image: str
    nodes: int
    gpus: int
    """Per node."""
    gpu_resource: str
    resources: Resources
    shared_memory: str
    node_selector: dict[str, str]
    tolerations: list[Toleration]
    service_account: str | None
    image_pull_secrets: list[str]
    environment: dict[str, str]
    secrets: list[SecretVariable]
