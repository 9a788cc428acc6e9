"""Compiles the DAG for a cluster. The same config and profile give the same bytes."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kfp.compiler import Compiler
from kfp.compiler.compiler_utils import KubernetesManifestOptions

from textmill.config.cluster import Cluster, load_cluster
from textmill.config.overrides import Overrides
from textmill.config.parameters import config_parameter
from textmill.config.schema import Config
from textmill.pipelines.cluster.placement import Placement, pipeline_root
from textmill.pipelines.dag import build_pipeline
from textmill.runtime.environment import is_remote
from textmill.runtime.errors import UserError
from textmill.tasks.loading import load_config

_MOST_PARAMETER_BYTES = 10_000


def compile_pipeline(
    target: str | os.PathLike[str],
    cluster: str | os.PathLike[str],
    output: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    kubernetes: bool = False,
) -> None:
    """Write the pipeline as KFP IR YAML, as `textmill compile` does. It talks to no server.

    `cluster` is a profile's path. With `kubernetes`, the file holds a Pipeline and a PipelineVersion instead.
    """
    config = load_config(target, overrides, keep_macros=True)
    profile = load_cluster(cluster)
    require_remote(config, profile, "a compiled pipeline can't read it")
    if not os.fspath(output).endswith((".yaml", ".yml")):
        raise UserError(f"KFP reads a pipeline only from a .yaml file, not from {output}. Name one with -o.")
    if Path(output).resolve() in (Path(target).resolve(), Path(cluster).resolve()):
        raise UserError(f"The pipeline would overwrite its own input, {output}. Name another file with -o.")
    text = manifests(config, profile) if kubernetes else pipeline_yaml(config, profile)
    try:
        Path(output).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Can't write {output}: {error.strerror}. Name another file with -o.") from None


def pipeline_yaml(config: Config, cluster: Cluster, options: KubernetesManifestOptions | None = None) -> str:
    """Compile the DAG for a config and a profile. Return KFP IR YAML, or with `options` Kubernetes manifests."""
    placement = Placement(cluster)
    pipeline = build_pipeline(
        pipeline_name(config.name),
        _checked_parameter(config),
        placement.steps,
        place=placement.place,
        parallelism=cluster.parallelism,
        pipeline_root=pipeline_root(cluster),
        copy_artifacts=cluster.copy_artifacts,
        sharding=cluster.sharding,
        evaluate_cores=cluster.resources.evaluate.cores if cluster.routes_evaluation else None,
    )
    with tempfile.TemporaryDirectory(prefix="textmill-compile-") as scratch:
        file = Path(scratch, "pipeline.yaml")
        Compiler().compile(
            pipeline, str(file), kubernetes_manifest_options=options, kubernetes_manifest_format=bool(options)
        )
        return file.read_text()


@contextlib.contextmanager
def pipeline_file(text: str) -> Iterator[str]:
    """Write a compiled pipeline to a temporary file and yield its path, since kfp.Client takes only a path."""
    with tempfile.TemporaryDirectory(prefix="textmill-pipeline-") as scratch:
        file = Path(scratch, "pipeline.yaml")
        file.write_text(text)
        yield str(file)


def manifests(config: Config, cluster: Cluster) -> str:
    """Return the pipeline as a Pipeline and a PipelineVersion manifest.

    KFP refuses to change a PipelineVersion, so a version is named after its content.
    """
    name = pipeline_name(config.name)
    digest = hashlib.sha256(pipeline_yaml(config, cluster).encode()).hexdigest()
    options = KubernetesManifestOptions(
        pipeline_name=name,
        pipeline_version_name=f"{name}-{digest[:10]}",
        namespace=cluster.namespace,
        include_pipeline_manifest=True,
    )
    return pipeline_yaml(config, cluster, options)


def pipeline_name(name: str) -> str:
    """Return a model's name as a Kubernetes name. One that had to change gets a hash, so two models never share it."""
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    if slug == name:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()
    return f"{slug or 'model'}-{digest[:6]}"


def local_inputs(config: Config) -> dict[str, str]:
    """Return the config's keys that name a path on this machine, with their paths."""
    sources = {f"data.{key}": getattr(config.data, key) for key in config.data.path_keys}
    sources["gate.must_pass"] = config.gate.must_pass
    found = {key: source for key, source in sources.items() if source and not is_remote(source)}
    if Path(config.model.name).is_absolute():
        found["model.name"] = config.model.name
    return found


def require_remote(config: Config, cluster: Cluster, consequence: str) -> None:
    """Raise UserError if the config names a path on this machine. `consequence` says why that can't work."""
    if found := local_inputs(config):
        bucket = cluster.store.split("/")[2]
        lines = [f"{key} is {path}, on this machine: {consequence}." for key, path in found.items()]
        cure = (
            f"Copy it to a bucket and name it there, as in --set {next(iter(found))}=s3://{bucket}/some/prefix/. "
            "For a single run, `textmill submit` uploads it for you."
        )
        raise UserError("\n".join([*lines, cure]))


def _checked_parameter(config: Config) -> str:
    """Return the config as a run parameter, or raise UserError if it is larger than KFP allows."""
    text = config_parameter(config)
    size = len(json.dumps({"config": text, "overrides": "", "force": False}))
    if size > _MOST_PARAMETER_BYTES:
        sections = json.loads(text)
        largest = max(sections, key=lambda key: len(json.dumps(sections[key])))
        raise UserError(
            f"The config takes {size:,} bytes as a run parameter, and KFP allows {_MOST_PARAMETER_BYTES:,}. "
            f"Shorten its largest section, {largest}."
        )
    return text
