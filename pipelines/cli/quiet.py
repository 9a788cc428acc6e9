"""Keeps the libraries' warnings and progress bars out of a command's output."""

import os
import sys
import warnings


def quieten(verbose: bool = False) -> None:
    """Call it before the libraries are imported: they read these settings once."""
    if verbose:
        return
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for name, value in {
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "TRANSFORMERS_VERBOSITY": "error",
        "HF_HUB_VERBOSITY": "error",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    }.items():
        os.environ.setdefault(name, value)
