"""Where to run: the cluster profile."""

from textmill.config.schema import Section


class Cluster(Section):
    host: str
    """The address of the Kubeflow Pipelines API."""
