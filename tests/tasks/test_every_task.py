"""What holds for every entry of TASKS."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from textmill import pipelines
from textmill.runtime.errors import UserError
from textmill.tasks import TASKS, get_task
from textmill.tasks.loading import checked_config, load_config

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(ROOT.glob("textmill/examples/*.yaml"))
RECIPES = [path for path in sorted(ROOT.glob("examples/*.yaml")) if path.stem != "cluster"]


@pytest.mark.parametrize("configs", [EXAMPLES, RECIPES], ids=["bundled", "recipes"])
def test_every_task_has_a_valid_config(configs):
    assert {load_config(path).task for path in configs} == set(TASKS)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_a_bundled_example_can_be_trained_on(example):
    found = pipelines.check(example)
    assert found.splits and found.splits["test"] >= 10, found.warnings


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_its_config_reaches_a_cluster_whole(example, tmp_path):
    data = load_config(example).data
    remote = {f"data.{key}": f"s3://acme/{key}" for key in data.path_keys if getattr(data, key)}
    pipelines.compile_pipeline(example, ROOT / "examples" / "cluster.yaml", tmp_path / "out.yaml", remote)
    spec = next(yaml.safe_load_all((tmp_path / "out.yaml").read_text()))
    received = json.loads(spec["root"]["inputDefinitions"]["parameters"]["config"]["defaultValue"])
    assert checked_config(received, "").model_dump() == load_config(example, remote).model_dump()


def test_a_key_of_another_task_is_refused():
    with pytest.raises(UserError, match=r"data\.target is not a known key"):
        load_config("a.csv", {"data.target": "fixed"})


def run_without(absent, modules):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent}))\nimport {', '.join(modules)}"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_tasks_import_without_torch():
    assert run_without(["torch", "transformers"], [task.partition(":")[0] for task in TASKS.values()]) == ""


def test_training_and_the_models_import_on_a_bare_pytorch_image():
    absent = ["pydantic", "mlflow", "kfp", "datasets", "pandas", "sklearn", "scipy", "boto3", "matplotlib", "sacrebleu"]
    models = [get_task(name).model.partition(":")[0] for name in TASKS]
    assert "Error" not in run_without(absent, ["textmill.training.trainer", *models])


def test_the_fingerprint_of_a_running_text_covers_its_held_out_end(tmp_path):
    def checked(end):
        (tmp_path / "log.txt").write_text("".join(f"Day {day}: calm sea.\n" for day in range(3000)) + end)
        return pipelines.check(tmp_path / "log.txt", {"task": "causal-lm"})

    one, other = checked("Storm."), checked("Fog.")
    assert one.fingerprint != other.fingerprint
    assert one.rows == sum(one.splits.values())
