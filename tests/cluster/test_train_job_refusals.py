import pytest

from support.train_jobs import SETTINGS, definition, enter_pod, install
from textmill import train_job
from textmill.errors import UserError

pytestmark = pytest.mark.cluster


@pytest.fixture
def refusal(kubernetes, tmp_path, monkeypatch):
    def of(account, name="trial"):
        enter_pod(monkeypatch, tmp_path, kubernetes.port, kubernetes.token("ml", account), kubernetes.certificate)
        # Nothing here would ever end a TrainJob that was accepted.
        monkeypatch.setattr(train_job, "_follow", lambda *_: pytest.fail("it was accepted"))
        with pytest.raises(UserError) as caught:
            train_job.run_train_job(SETTINGS, name, [])
        return str(caught.value)

    yield of
    kubernetes.kubectl("delete", "crd", "--all")


def test_without_trainer(refusal):
    assert refusal("textmill").startswith("Kubeflow Trainer is not installed")


def test_under_an_account_without_the_role(refusal):
    message = refusal("default")
    assert "system:serviceaccount:ml:default" in message and "Bind the Role textmill-train-jobs" in message


def test_a_trainer_that_would_drop_the_placement(kubernetes, refusal):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    install(kubernetes, definition({"type": "object", "properties": {"runtimeRef": anything, "trainer": anything}}))
    message = refusal("textmill")
    assert 'unknown field "spec.runtimePatches"' in message and "Upgrade Kubeflow Trainer" in message


def test_a_trainer_that_knows_no_grace_period_gets_all_the_rest(kubernetes, refusal):
    def schema(value):
        if isinstance(value, dict):
            known = {key: schema(item) for key, item in value.items() if key != "terminationGracePeriodSeconds"}
            return {"type": "object", "properties": known}
        if isinstance(value, list) and len(value) == 1:
            return {"type": "array", "items": schema(value[0])}
        return {"x-kubernetes-preserve-unknown-fields": True}

    wanted = train_job.manifest(SETTINGS, "trial", [])["spec"]
    install(kubernetes, definition(schema(wanted)))
    with pytest.raises(pytest.fail.Exception, match="it was accepted"):
        refusal("textmill")
    (node,) = wanted["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    assert node["template"]["spec"]["template"]["spec"].pop("terminationGracePeriodSeconds") == 120
    assert kubernetes.get("-nml", "trainjob", "trial")["spec"] == wanted


def test_an_invalid_one_gets_the_servers_reason(kubernetes, refusal):
    install(kubernetes, definition())
    assert 'metadata.name: Invalid value: "No_Name"' in refusal("textmill", "No_Name")
