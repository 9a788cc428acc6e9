import json
import os
import subprocess
import sys

import pytest
import yaml

from textmill.config.train_job import TrainJobSettings
from textmill.pipelines import UserError, compile_pipeline
from textmill.pipelines.cluster.compile import pipeline_name
from textmill.runtime.pod import DEPLOY_VARIABLE

DATA = "s3://acme/reviews/"
STEPS = {"snapshot", "shard", "encode", "tokenize", "train", "select", "evaluate", "promote", "finish"}
ROUTED = {"route", "evaluate-2", "promote-2"}
TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
POOL = {"count": 3, "node_selector": {"pool": "a100"}, "tolerations": [TOLERATION]}


def documents(profile, overrides=(), **options):
    compile_pipeline(DATA, profile, profile.with_name("pipeline.yaml"), overrides, **options)
    return list(yaml.load_all(profile.with_name("pipeline.yaml").read_text(), yaml.CSafeLoader))


def pods(profile, overrides=(), steps=STEPS):
    """For each step: its container, its Kubernetes settings and its task, in one dict."""
    spec, platform = documents(profile, overrides)
    settings = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    groups = [group["dag"]["tasks"] for group in (spec["root"], *spec["components"].values()) if "dag" in group]
    tasks = {name: task for group in groups for name, task in group.items()}
    found = {}
    for name, executor in spec["deploymentSpec"]["executors"].items():
        step, container = name.removeprefix("exec-"), executor["container"]
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        found[step] = container | settings.get(name, {}) | tasks[step] | {"env": variables}
    assert set(found) == steps
    return found


def on_pool(pod):
    marks = ["nodeSelector" in pod, "tolerations" in pod, "accelerator" in pod["resources"]]
    marks += ["TEXTMILL_GPUS" in pod["env"], pod["image"].endswith("cuda")]
    assert len(set(marks)) == 1
    return marks[0]


def test_only_train_is_on_the_gpu_pool(profile):
    found = pods(profile(gpu=POOL | {"evaluate": False}))
    assert {step for step, pod in found.items() if on_pool(pod)} == {"train"}
    train = found["train"]
    accelerator = train["resources"]["accelerator"]
    assert (accelerator["resourceType"], accelerator["resourceCount"]) == ("nvidia.com/gpu", "3")
    assert (train["nodeSelector"], train["tolerations"]) == ({"labels": {"pool": "a100"}}, [TOLERATION])
    assert train["env"]["TEXTMILL_GPUS"] == "3"
    assert {"mountPath": "/dev/shm", "medium": "Memory"}.items() <= train["emptyDirMounts"][0].items()


def test_with_several_nodes_train_is_a_launcher_and_evaluate_may_have_one_gpu(profile):
    found = pods(profile(gpu=POOL | {"nodes": 2, "evaluate": True}, service_account="textmill"))
    assert {step for step, pod in found.items() if on_pool(pod)} == {"evaluate"}
    assert found["evaluate"]["env"]["TEXTMILL_GPUS"] == "1"
    job = TrainJobSettings.model_validate_json(found["train"]["env"]["TEXTMILL_TRAIN_JOB"])
    assert (job.nodes, job.gpus, job.service_account, job.resources.memory) == (2, 3, "textmill", "36Gi")
    assert (job.image, job.environment["TEXTMILL_STORE"]) == (found["evaluate"]["image"], "s3://acme/textmill")
    assert [secret.name for secret in job.secrets] == ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]


def test_by_default_a_run_has_a_branch_that_scores_on_one_gpu(profile):
    found = pods(profile(gpu=POOL, resources={"evaluate": {"cpu": "1500m"}}), steps=STEPS | ROUTED)
    assert {step for step, pod in found.items() if on_pool(pod)} == {"train", "evaluate-2"}
    assert found["evaluate-2"]["env"]["TEXTMILL_GPUS"] == "1"
    assert found["route"]["inputs"]["parameters"]["cores"]["runtimeValue"]["constant"] == 1.5


@pytest.mark.parametrize(("given", "expected"), [({}, ("24", "96Gi")), ({"cpu": 10}, ("10", "96Gi"))])
def test_the_cores_and_memory_that_a_profile_leaves_open_follow_the_gpus(profile, given, expected):
    found = pods(profile(gpu=POOL | {"count": 8}, resources={"train": given}), steps=STEPS | ROUTED)
    resources = found["train"]["resources"]
    assert (resources["resourceCpuRequest"], resources["resourceMemoryRequest"]) == expected


def test_pods_ask_for_their_scratch_disk_unless_they_ask_for_gpus(profile):
    resources = {"tokenize": {"disk": "30Gi"}, "train": {"disk": "50G"}}
    found = pods(profile(gpu=POOL | {"evaluate": False}, resources=resources))
    asked = {step: pod["resources"]["accelerator"] for step, pod in found.items() if "accelerator" in pod["resources"]}
    assert {step: (one["resourceType"], one["resourceCount"]) for step, one in asked.items()} == {
        **dict.fromkeys(["shard", "encode", "tokenize"], ("ephemeral-storage", str(30 * 2**30))),
        "train": ("nvidia.com/gpu", "3"),
    }
    launcher = pods(profile(gpu=POOL | {"evaluate": False, "nodes": 2}, resources=resources))["train"]
    job = TrainJobSettings.model_validate_json(launcher["env"]["TEXTMILL_TRAIN_JOB"])
    assert job.resources.for_kubernetes() == {"cpu": "9", "memory": "36Gi", "ephemeral-storage": "50G"}


def test_one_pod_for_tokenizing_leaves_its_extra_steps_out(profile):
    pods(profile(sharding={"pods": 1}), steps=STEPS - {"shard", "encode"})


def test_a_pool_of_cpus_gets_no_gpu_and_the_cpu_image(profile):
    train = pods(profile(gpu=POOL | {"count": 0, "evaluate": True}))["train"]
    assert (train["nodeSelector"], train["image"]) == ({"labels": {"pool": "a100"}}, "registry.example.com/textmill:1")
    assert "accelerator" not in train["resources"]


def test_every_step_gets_resources_settings_and_secrets_and_no_cache(profile, server):
    keys = {"s3_endpoint": "http://s3.ml.svc:9000", "region": "eu-west-1", "mlflow_secret": "ml", "hub_secret": "hub"}
    found = pods(profile(**keys, image_pull_secrets=["pull"], resources={"train": {"memory": "40Gi"}}))
    for step, pod in found.items():
        assert not on_pool(pod)
        assert not pod["cachingOptions"].get("enableCache")
        assert pod["resources"]["resourceCpuRequest"] == pod["resources"]["resourceCpuLimit"]
        assert pod["resources"]["resourceMemoryRequest"] == pod["resources"]["resourceMemoryLimit"]
        assert pod["env"] == {
            "TEXTMILL_STORE": "s3://acme/textmill",
            "MLFLOW_TRACKING_URI": "http://mlflow.ml.svc:5000",
            "TEXTMILL_KFP_ADDRESS": server.url,
            "TEXTMILL_AWS_ENDPOINT_URL": "http://s3.ml.svc:9000",
            "TEXTMILL_AWS_DEFAULT_REGION": "eu-west-1",
        }
        secrets = {one["keyToEnv"][0]["envVar"]: (one["secretName"], one.get("optional")) for one in pod["secretAsEnv"]}
        assert secrets["TEXTMILL_AWS_SECRET_ACCESS_KEY"] == ("textmill-s3", None)
        assert (secrets["MLFLOW_TRACKING_TOKEN"], secrets["HF_TOKEN"]) == (("ml", True), ("hub", None))
        assert pod["imagePullSecret"][0]["secretName"] == "pull"
        assert pod.get("retryPolicy", {}).get("maxRetryCount") == (None if step == "finish" else 2)
        assert "policy" not in pod.get("retryPolicy", {})
    assert found["train"]["resources"]["resourceMemoryLimit"] == "40Gi"


def test_kfps_launcher_is_sent_to_the_stores_service_only_if_its_root_is_there(profile):
    path = profile(s3_endpoint="http://s3.ml.svc:9000", pipeline_root="s3://acme/kfp")
    promote = pods(path)["promote"]
    assert promote["env"]["AWS_ENDPOINT_URL"] == "http://s3.ml.svc:9000"
    assert promote["secretAsEnv"][0]["keyToEnv"][0]["envVar"] == "AWS_ACCESS_KEY_ID"


def test_pods_get_the_profiles_variables_labels_and_annotations_as_written(profile):
    given = {"labels": {"team": "nlp"}, "annotations": {"example.com/note": "$$"}}
    variables = {"env": {"NOTE": "$$ $(HOME)"}, "secret_env": {"HTTPS_PROXY": "proxy"}}
    found = pods(profile(secret=None, pods=given | variables, gpu={"count": 0, "nodes": 2}))
    for pod in found.values():
        assert (pod["podMetadata"], pod["env"]["NOTE"]) == (given, "$$$$$$$$ $$$$(HOME)")
        assert [(one["secretName"], one["keyToEnv"][0]["envVar"]) for one in pod["secretAsEnv"]] == [
            ("proxy", "HTTPS_PROXY")
        ]
    job = TrainJobSettings.model_validate_json(found["train"]["env"]["TEXTMILL_TRAIN_JOB"].replace("$$$$", "$"))
    assert (job.labels, job.annotations, job.environment["NOTE"]) == (*given.values(), "$$ $(HOME)")


def test_a_configs_text_has_nothing_left_that_kubernetes_or_argo_would_expand(profile):
    name = "a$$b $(HOME) {{workflow.name}}"
    config = documents(profile(), {"name": name})[0]["root"]["inputDefinitions"]["parameters"]["config"]["defaultValue"]
    assert json.loads(config)["name"] == name
    assert "$" not in config and "{{" not in config


def test_a_long_training_keeps_its_retries_and_the_exit_handler_cannot_wait_for_ever(profile):
    found = pods(profile())
    retries = found["train"]["retryPolicy"]
    assert (retries["backoffMaxDuration"], retries["backoffFactor"]) == (f"{365 * 24 * 3600}s", 1)
    assert found["finish"]["activeDeadlineSeconds"] == "600"


def test_no_loop_has_a_name_since_kfp_2_15_would_not_find_it(profile):
    groups = [group["dag"] for group in documents(profile())[0]["components"].values() if "dag" in group]
    loops = {key: task for group in groups for key, task in group["tasks"].items() if "parameterIterator" in task}
    assert [task["taskInfo"]["name"] for task in loops.values()] == list(loops) != []


def test_only_the_exit_handler_gets_the_webhook(profile):
    found = pods(profile(secret=None, webhook_secret="hook"))
    assert {step: pod["secretAsEnv"][0]["secretName"] for step, pod in found.items() if "secretAsEnv" in pod} == {
        "finish": "hook"
    }


def test_the_export_step_is_there_only_when_asked_for_and_only_promote_deploys(profile):
    path = profile(
        gpu=POOL | {"evaluate": False},
        deploy={"models": {"reviews": "server"}},
        resources={"export": {"memory": "9Gi"}},
    )
    found = pods(path, {"export.format": "onnx"}, STEPS | {"export"})
    assert (found["export"]["dependentTasks"], found["evaluate"]["dependentTasks"]) == (["select"], ["export"])
    assert (on_pool(found["export"]), found["export"]["resources"]["resourceMemoryLimit"]) == (False, "9Gi")
    assert [step for step, pod in found.items() if DEPLOY_VARIABLE in pod["env"]] == ["promote"]


def test_a_retry_policy_is_compiled_in_when_asked(profile):
    assert pods(profile(retry_policy="Always"))["train"]["retryPolicy"]["policy"] == "POLICY_ALWAYS"


def test_another_process_writes_the_same_bytes_with_no_credential_and_no_request(profile, server, tmp_path):
    path = profile(gpu=POOL | {"node_selector": dict.fromkeys("abcdef", "x")})
    compile_pipeline(DATA, path, tmp_path / "here.yaml")
    arguments = [sys.executable, "-c", "from textmill.pipelines.cli import main; main()"]
    environment = os.environ | {"PYTHONHASHSEED": "7", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    subprocess.run([*arguments, "compile", DATA, "--cluster", path], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "pipeline.yaml").read_bytes() == (tmp_path / "here.yaml").read_bytes()
    assert server.requests == []


def test_manifests_hold_the_same_pipeline_under_a_name_that_follows_its_content(profile):
    spec, platform = documents(profile())
    pipeline, version = documents(profile(), kubernetes=True)
    assert (pipeline["kind"], pipeline["metadata"]) == ("Pipeline", {"name": "reviews", "namespace": "ml"})
    assert (version["spec"]["pipelineSpec"], version["spec"]["platformSpec"]) == (spec, platform)
    parameters = spec["root"]["inputDefinitions"]["parameters"]
    assert set(parameters) == {"config", "overrides", "force"}
    assert json.loads(parameters["config"]["defaultValue"]) == {"name": "reviews", "data": {"train": DATA}}
    assert documents(profile(), ["train.epochs=1"], kubernetes=True)[1]["metadata"] != version["metadata"]


def test_names_become_distinct_kubernetes_names():
    names = [pipeline_name(name) for name in ("my-model", "My Model", "my_model", "评论", "x" * 120)]
    assert names[0] == "my-model"
    assert len(set(names)) == 5
    assert all(name.replace("-", "").isalnum() and name.isascii() and len(name) < 50 for name in names)


@pytest.mark.parametrize(
    ("overrides", "output", "words"),
    [
        ({"data.test": "test.csv"}, "out.yaml", "--set data.test=s3://acme/"),
        ({"model.name": "./bert"}, "out.yaml", "model.name is /"),
        ({"data.train": "s3://me:hunter2@acme/x"}, "out.yaml", "holds a user, a password"),
        ({"train.label_weights": {f"label-{n}": 1 for n in range(900)}}, "out.yaml", "largest section, train"),
        ({}, "out.json", "only from a .yaml file"),
        ({}, "cluster.yaml", "its own input"),
        ({}, "missing/out.yaml", "Can't write"),
    ],
)
def test_mistakes_name_their_cure(profile, tmp_path, overrides, output, words):
    with pytest.raises(UserError, match=words) as refused:
        compile_pipeline(DATA, profile(), tmp_path / output, overrides)
    assert "hunter2" not in str(refused.value)
    assert [file.name for file in tmp_path.iterdir()] == ["cluster.yaml"]
