"""The fault campaign. It runs in the tests' environment, which reaches no other host, and uses their servers."""

import importlib
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
importlib.import_module("conftest")
os.environ.update({"CUDA_VISIBLE_DEVICES": "", "TRANSFORMERS_VERBOSITY": "error", "MLFLOW_LOGGING_LEVEL": "ERROR"})
