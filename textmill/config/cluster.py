"""Where to run: the cluster profile. It holds names and addresses, and never a credential."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from textmill.config.schema import Count, Number, Section, Text, Whole
from textmill.config.validation import validate
from textmill.config.yaml_text import read_yaml

_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_SET_BY_PROFILE = ("MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
_CPU = r"[1-9][0-9]*m|(?=.*[1-9])([0-9]*\.)?[0-9]+"
_MEMORY = r"[1-9][0-9]*[MGT]i?"
_CORES_PER_GPU = 3
_GIBIBYTES_PER_GPU = 12
DISK_RESOURCE = "ephemeral-storage"


def _matching(pattern: str, expected: str) -> AfterValidator:
    """Return a validator that refuses text unless all of it matches. `expected` ends the message "should be …"."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"should be {expected}")
        return text

    return AfterValidator(check)


def _check_address(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s#]", text):
        raise ValueError("should be an address such as https://example.com or http://name.namespace:5000")
    return text.rstrip("/")


Name = Annotated[Text, _matching(_NAME, "a Kubernetes name: lower-case letters, digits and dashes")]
Address = Annotated[str, AfterValidator(_check_address)]
Image = Annotated[
    str, _matching(r"[a-z0-9][\w./:@-]*(?<![:/])", "an image such as registry.example.com/textmill:0.1.0")
]
Memory = Annotated[Text, _matching(_MEMORY, "a whole number with a unit, such as 512Mi or 2Gi")]
PipelineRoot = Annotated[str, _matching(r"(s3|minio|gs)://[\w.-]+(/\S*)?", "a URI such as s3://acme/kfp")]
StorePrefix = Annotated[
    str,
    _matching(r"s3://[\w.-]+(/[^/\s]+)*/?", "an s3:// prefix such as s3://acme/textmill, since pods share no disk"),
    AfterValidator(lambda uri: uri.rstrip("/")),
]


class Toleration(Section):
    """A pod's toleration of a node's taint, with Kubernetes' own keys."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Text | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


def _check_toleration(toleration: Toleration) -> Toleration:
    if toleration.operator == "Exists" and toleration.value:
        raise ValueError("has a value with `operator: Exists`. Remove one of the two.")
    if toleration.operator == "Equal" and not toleration.key:
        raise ValueError("has no key. Add the taint's key, or `operator: Exists` to tolerate every taint.")
    return toleration


class Images(Section):
    """The container images that the steps run on."""

    cpu: Image
    """The image of every step that has no GPU."""
    gpu: Image | None = None
    """The CUDA image."""


class Resources(Section):
    """The CPU, memory and scratch disk of one pod, as Kubernetes quantities."""

    cpu: Text
    memory: Text
    disk: Text | None = None

    @property
    def cores(self) -> float:
        """`cpu` as a number."""
        return float(self.cpu[:-1]) / 1000 if self.cpu.endswith("m") else float(self.cpu)

    def for_kubernetes(self) -> dict[str, str]:
        """Return the quantities under the names that Kubernetes has for them."""
        return {"cpu": self.cpu, "memory": self.memory} | ({DISK_RESOURCE: self.disk} if self.disk else {})


def _check_quantities(resources: Resources) -> Resources:
    if not re.fullmatch(_CPU, resources.cpu):
        raise ValueError(f"has cpu {resources.cpu!r}. Write a number of cores, such as 2 or 500m.")
    for key, size in {"memory": resources.memory, "disk": resources.disk}.items():
        if size is not None and not re.fullmatch(_MEMORY, size):
            raise ValueError(f"has {key} {size!r}. Write a whole number with a unit, such as 512Mi or 8Gi.")
    return resources


CheckedResources = Annotated[Resources, AfterValidator(_check_quantities)]


class StepResources(Section):
    """The CPU, memory and scratch disk of each step's pod."""

    snapshot: CheckedResources = Resources(cpu="1", memory="4Gi")
    """Each step's request, and its limit. Give any of `cpu`, `memory` and [`disk`](cluster.md#scratch-disk)."""
    tokenize: CheckedResources = Resources(cpu="2", memory="4Gi")
    """Tokenizing uses every core it gets. This holds for the shard and encode steps too."""
    train: CheckedResources = Resources(cpu=str(_CORES_PER_GPU), memory=f"{_GIBIBYTES_PER_GPU}Gi")
    """Per pod. The default is for each of its GPUs, and fits a node with 4 cores and 16 GiB for each."""
    select: CheckedResources = Resources(cpu="1", memory="4Gi")
    """For choosing the checkpoint, and for the route step."""
    export: CheckedResources = Resources(cpu="2", memory="6Gi")
    """For exporting to ONNX, and scoring the quantized model on the validation rows."""
    evaluate: CheckedResources = Resources(cpu="2", memory="6Gi")
    """For scoring the test rows."""
    promote: CheckedResources = Resources(cpu="1", memory="4Gi")
    """For registering the model."""
    finish: CheckedResources = Resources(cpu="500m", memory="1Gi")
    """For the exit handler, and for the pod that starts and follows a TrainJob."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, values: Any) -> Any:
        """Fill in the default `cpu` or `memory` of a step that gives only one of them."""
        if not isinstance(values, dict):
            return values
        filled = dict(values)
        for step, field in cls.model_fields.items():
            if isinstance(values.get(step), dict):
                filled[step] = field.default.model_dump() | values[step]
        return filled


class Gpu(Section):
    """The pool of nodes that trials run on, and how much of it one trial gets."""

    count: Annotated[Whole, Field(ge=0)] = 1
    """GPUs per pod. More than one trains with DDP. 0 makes it a pool of CPUs, which uses `images.cpu`."""
    nodes: Count = 1
    """Pods per trial. More than one needs Kubeflow Trainer."""
    resource: Annotated[str, _matching(r"[\w.-]+/[\w.-]+", "a resource name such as nvidia.com/gpu")] = "nvidia.com/gpu"
    """The name under which nodes offer their GPUs."""
    node_selector: dict[str, Text] = {}
    """Labels of the GPU pool's nodes."""
    tolerations: list[Annotated[Toleration, AfterValidator(_check_toleration)]] = []
    """For the pool's taints, as in a pod."""
    shared_memory: Memory = "2Gi"
    """The size of /dev/shm. It counts against the pod's memory."""
    evaluate: bool | Literal["auto"] = "auto"
    """Whether evaluate gets one GPU too. `auto`: if CPUs would take over five minutes for the test rows."""
    runtime: Name = "torch-distributed"
    """The ClusterTrainingRuntime of a TrainJob."""


class Sharding(Section):
    """How a large tokenize spreads over pods."""

    pods: Count = 4
    """The most pods. 1 leaves the steps for it out of the DAG."""
    megabytes: Annotated[Number, Field(gt=0)] = 200
    """The least new text that is worth a pod of its own."""


def _check_no_placeholders(values: dict[str, str]) -> dict[str, str]:
    for name, value in values.items():
        if "{{" in value:
            raise ValueError(f"has {{{{ in {name}, which KFP and Argo take for a placeholder. Remove it.")
    return values


def _check_variable_names(values: dict[str, str]) -> dict[str, str]:
    for name in values:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"has {name!r}, which is no variable's name. Use letters, digits and underscores.")
        if name.startswith("TEXTMILL_") or name in _SET_BY_PROFILE:
            raise ValueError(f"has {name}, which textmill sets from the profile's other keys. Remove it.")
    return values


def _check_no_credentials(values: dict[str, str]) -> dict[str, str]:
    for name, value in values.items():
        if re.search(r"(?i)(TOKEN|PASSWORD|SECRET|SECRET_ACCESS_KEY|API_KEY)$", name) or re.search(r"://[^/]*@", value):
            raise ValueError(f"has a credential in {name}. Put it in a Secret, and name that in pods.secret_env.")
    return values


def _check_secret_names(values: dict[str, str]) -> dict[str, str]:
    for name, secret in values.items():
        if not re.fullmatch(_NAME, secret):
            raise ValueError(f"should name a Kubernetes Secret for {name}, and never hold the credential itself.")
    return values


def _check_metadata_keys(values: dict[str, str]) -> dict[str, str]:
    for key in values:
        if not re.fullmatch(rf"({_NAME}/)?{_LABEL}", key):
            raise ValueError(f"has the key {key!r}. Kubernetes wants one such as team or example.com/cost-centre.")
    return values


def _check_label_values(values: dict[str, str]) -> dict[str, str]:
    for key, value in values.items():
        if not re.fullmatch(f"({_LABEL})?", value):
            raise ValueError(
                f"has {value!r} as {key}. A label is up to 63 letters, digits, dashes, dots and underscores: "
                "other text fits in pods.annotations."
            )
    return values


class Pods(Section):
    """Variables, labels and annotations that every step's pod gets."""

    env: Annotated[
        dict[str, Text],
        AfterValidator(_check_variable_names),
        AfterValidator(_check_no_credentials),
        AfterValidator(_check_no_placeholders),
    ] = {}
    """Variables for every step, such as HTTPS_PROXY or HF_ENDPOINT."""
    secret_env: Annotated[
        dict[str, Text], AfterValidator(_check_variable_names), AfterValidator(_check_secret_names)
    ] = {}
    """Variables that hold a credential, each with the Secret that has a key of its name."""
    labels: Annotated[dict[str, Text], AfterValidator(_check_metadata_keys), AfterValidator(_check_label_values)] = {}
    """For every step's pod and every TrainJob, such as a queue or a cost centre."""
    annotations: Annotated[
        dict[str, Text], AfterValidator(_check_metadata_keys), AfterValidator(_check_no_placeholders)
    ] = {}
    """Annotations for every step's pod and every TrainJob."""


class Client(Section):
    """How the user's machine reaches the cluster, where that differs from how pods do."""

    token_file: Path | None = None
    """A file with a bearer token for `host`. Default: `$TEXTMILL_KFP_TOKEN`, else a pod's projected KFP token."""
    token_account: Name | None = None
    """A service account in `namespace`, such as `default-editor`. Your kubeconfig makes its tokens, and renews them."""
    ca_file: Path | None = None
    """The certificates, as PEM, of the authority that signed `host`."""
    mlflow: Address | None = None
    """MLflow as your machine reaches it, for links and commands. Default: `mlflow`."""
    s3_endpoint: Address | None = None
    """The S3 service as your machine reaches it. Default: `s3_endpoint`."""
    kube_context: str | None = None
    """The kubeconfig context for `doctor`, `cancel`, `logs` and `token_account`. Default: the current one."""


class Deploy(Section):
    """What serves each model, and is pointed at its champion after a promotion or a rollback."""

    kind: Literal["Deployment", "InferenceService"] = "Deployment"
    """A Deployment of `mlflow models serve`, or KServe's InferenceService."""
    models: Annotated[dict[str, Name], Field(min_length=1)]
    """`{model: name}`: the name of the object that serves each registered model. Other models are not deployed."""
    namespace: Name | None = None
    """Where those objects are. Default: the profile's."""
    minutes: Annotated[Number, Field(gt=0, le=120)] = 10
    """How long to wait for the champion to be ready."""
    artifact_root: Annotated[str, _matching(r"\w+://\S+", "a URI such as s3://acme/mlflow")] | None = None
    """For an InferenceService: where an MLflow that proxies artifacts keeps them, its `--artifacts-destination`."""


class Cluster(Section):
    """A whole cluster profile."""

    host: Address
    """The address of the Kubeflow Pipelines API."""
    namespace: Name | None = None
    """Where runs are created. A single-user KFP runs them in its own namespace: name that one."""
    service_account: Name | None = None
    """The pods' service account. Default: KFP's own, `default-editor` or `pipeline-runner`."""
    store: StorePrefix
    """An `s3://` prefix."""
    s3_endpoint: Address | None = None
    """For S3 services other than AWS, as pods reach it."""
    region: Annotated[str, _matching(r"[\w-]+", "a region such as eu-west-1")] | None = None
    """The bucket's region."""
    mlflow: Address
    """The MLflow server, as pods reach it."""
    secret: Name | None = None
    """A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. None with IRSA or workload identity."""
    mlflow_secret: Name | None = None
    """A Secret with MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."""
    hub_secret: Name | None = None
    """A Secret with HF_TOKEN, for private or gated models and datasets."""
    webhook_secret: Name | None = None
    """A Secret with TEXTMILL_WEBHOOK_URL, where events go, and to sign them TEXTMILL_WEBHOOK_SECRET."""
    images: Images
    image_pull_secrets: list[Name] = []
    """Secrets for a private registry."""
    parallelism: Count = 1
    """Trials at once."""
    retries: Annotated[Whole, Field(ge=0)] = 2
    """How often a failed step is started again."""
    retry_policy: Literal["Always", "OnFailure", "OnError", "OnTransientError"] | None = None
    """Which failures count, on KFP 2.18 or newer. Default: the cluster's choice."""
    pipeline_root: PipelineRoot | None = None
    """Where KFP keeps the run's artifacts. Default: KFP's own place. An `s3://` URI is on the store's service."""
    copy_artifacts: bool = True
    """Whether KFP's `Dataset` and `Model` artifacts get a copy of the files, or only name where they are."""
    pods: Pods = Pods()
    resources: StepResources = StepResources()
    sharding: Sharding = Sharding()
    gpu: Gpu | None = None
    """The GPU pool. Without it, training runs on CPUs."""
    deploy: Deploy | None = None
    """What to [point at the champion](deploying.md)."""
    client: Client = Client()

    @model_validator(mode="before")
    @classmethod
    def _refuse_credentials(cls, values: Any) -> Any:
        """Refuse a credential in place of an address or a name, before the keys' own checks can quote it."""
        if not isinstance(values, dict):
            return values
        client = values["client"] if isinstance(values.get("client"), dict) else {}
        addresses = {key: values.get(key) for key in ("host", "store", "pipeline_root", "s3_endpoint", "mlflow")}
        addresses |= {f"client.{key}": client.get(key) for key in ("mlflow", "s3_endpoint")}
        for key, value in addresses.items():
            if re.search(r"[@?]", str(value)):
                raise ValueError(
                    f"{key} holds a user, a password or a query. Remove it: pods get credentials from "
                    "secret and mlflow_secret, and this machine from its environment and client.token_file."
                )
        for key in ("secret", "mlflow_secret", "hub_secret", "webhook_secret"):
            if values.get(key) is not None and not re.fullmatch(_NAME, str(values[key])):
                raise ValueError(
                    f"{key} should be the name of a Kubernetes Secret, in lower-case letters, digits and dashes, "
                    "and never the credential itself."
                )
        return values

    @property
    def spans_nodes(self) -> bool:
        """Whether a trial runs on several nodes, as a TrainJob."""
        return self.gpu is not None and self.gpu.nodes > 1

    @property
    def routes_evaluation(self) -> bool:
        """Whether each run decides for itself if its test rows are scored on a GPU."""
        return self.gpu is not None and self.gpu.count > 0 and self.gpu.evaluate == "auto"

    @model_validator(mode="before")
    @classmethod
    def _with_resources_for_each_gpu(cls, values: Any) -> Any:
        """Fill in what resources.train leaves out, by the pod's number of GPUs."""
        try:
            count = max(1, int(values["gpu"]["count"]))
            resources = values.get("resources", {})
            scaled = {"cpu": _CORES_PER_GPU * count, "memory": f"{_GIBIBYTES_PER_GPU * count}Gi"}
            return values | {"resources": resources | {"train": scaled | resources.get("train", {})}}
        except (
            KeyError,
            TypeError,
            ValueError,
            AttributeError,
        ):  # there is no count, or the keys' own checks refuse it
            return values

    @model_validator(mode="after")
    def _require_gpu_image(self) -> Self:
        if self.gpu and self.gpu.count and not self.images.gpu:
            raise ValueError("gpu needs images.gpu, the CUDA image. Add it, or remove gpu to train on CPUs.")
        return self


def load_cluster(path: str | os.PathLike[str]) -> Cluster:
    """Read and validate the profile in a YAML file. The paths in it are taken as relative to that file."""
    file = Path(path).expanduser()
    values = {key: value for key, value in read_yaml(file).items() if value is not None}
    cluster = validate(Cluster, values, os.fspath(path))
    folder = file.absolute().parent
    paths = {key: folder / value.expanduser() for key, value in cluster.client if isinstance(value, Path)}
    return cluster.model_copy(update={"client": cluster.client.model_copy(update=paths)})
