"""textmill retrains text models on Kubeflow Pipelines.

The public Python interface is `textmill.pipelines` and `textmill.components`.
Every other module is internal.
"""

__version__ = "0.1.0"
