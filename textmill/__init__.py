"""textmill retrains text models on Kubeflow Pipelines.

The public Python interface is `textmill.pipelines` and `textmill.components`.
Every other module is internal.
"""

import os

__version__ = "0.1.0"

# torch reads these when it is imported, which can come at any point after this.
# By default a waiting thread spins for milliseconds, and takes the core from the one that it waits for.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# On a GPU some products would go to Triton kernels, which need a C compiler that the image lacks.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
