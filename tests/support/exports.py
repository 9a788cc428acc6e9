"""Uses what textmill hands out, as someone without textmill would."""

import contextlib
import json
import re
import subprocess
import sys

_WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "textmill"]))
import mlflow
for uri, texts in json.load(sys.stdin):
    print(mlflow.pyfunc.load_model(uri).predict(texts).to_json(orient="records", double_precision=15))
"""


def answer_by_readme(folder):
    """Runs the Python of a plain folder's README in that folder, and returns its `answer`."""
    names = {}
    with contextlib.chdir(folder):
        for block in re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL):
            exec(block, names)
    return names["answer"]


def predict_without_torch(*requests):
    """The predictions for each (URI, texts), made in a process that can import neither torch nor textmill."""
    command = [sys.executable, "-c", _WITHOUT_TORCH]
    done = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads(line) for line in done.stdout.splitlines()]
