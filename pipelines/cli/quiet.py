"""Keeps the libraries' warnings and progress bars out of a command's output."""

import os
import sys
import warnings

_QUIET_VARIABLES = {
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
}


def silence_libraries(verbose: bool = False) -> None:
    """Turn off Python's warnings and the libraries' logs and progress bars, unless `verbose` or the user has set them.

    Call it before the libraries are imported: they read these settings once.
    """
    if verbose:
        return
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for name, value in _QUIET_VARIABLES.items():
        os.environ.setdefault(name, value)
