"""The pods that KFP's driver and Trainer's controller would make. Neither can be installed for the tests."""

import yaml


def step_pods(pipeline_file, account):
    """Each step's pod, by the step's name."""
    pipeline, platforms = yaml.safe_load_all(pipeline_file.read_text())
    extras = platforms["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    return {
        (step := label.removeprefix("exec-")): _step_pod(step, executor["container"], extras.get(label, {}), account)
        for label, executor in pipeline["deploymentSpec"]["executors"].items()
    }


def node_pod(train_job, name):
    """One node of a TrainJob on a runtime that adds nothing."""
    trainer, (patch,) = train_job["spec"]["trainer"], train_job["spec"]["runtimePatches"]
    (job,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    spec = job["template"]["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    given = {key: trainer[key] for key in ("image", "command", "args", "env")}
    return _pod(name, spec | {"containers": [container | given | {"resources": trainer["resourcesPerNode"]}]})


def _step_pod(name, container, extras, account):
    given = container["resources"]
    requests = {"cpu": given["resourceCpuRequest"], "memory": given["resourceMemoryRequest"]}
    limits = {"cpu": given["resourceCpuLimit"], "memory": given["resourceMemoryLimit"]}
    if gpu := given.get("accelerator"):
        limits[gpu["resourceType"]] = gpu["resourceCount"]
    folders = extras.get("emptyDirMounts", [])
    main = {
        "name": "main",
        "image": container["image"],
        "env": container["env"],
        "resources": {"requests": requests, "limits": limits},
        "volumeMounts": [{"name": folder["volumeName"], "mountPath": folder["mountPath"]} for folder in folders],
    }
    spec = {
        "serviceAccountName": account,
        "containers": [main],
        "nodeSelector": extras.get("nodeSelector", {}).get("labels", {}),
        "tolerations": extras.get("tolerations", []),
        "volumes": [
            {"name": folder["volumeName"], "emptyDir": {"medium": folder["medium"], "sizeLimit": folder["sizeLimit"]}}
            for folder in folders
        ],
    }
    return _pod(name, spec)


def _pod(name, spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "ml"}, "spec": spec}
