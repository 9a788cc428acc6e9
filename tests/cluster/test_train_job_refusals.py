import pytest

from support.train_jobs import SETTINGS, definition, enter_pod, install, new_job
from textmill.runtime.errors import UserError
from textmill.steps.train import train_job
from textmill.steps.train.train_job_manifest import manifests

pytestmark = pytest.mark.cluster


@pytest.fixture
def refusal(kubernetes, tmp_path, monkeypatch):
    def of(account, settings=SETTINGS):
        enter_pod(monkeypatch, tmp_path, kubernetes.port, kubernetes.token("ml", account), kubernetes.certificate)
        # Nothing here would ever end a TrainJob that was accepted.
        monkeypatch.setattr(train_job._Follower, "follow", lambda _: pytest.fail("it was accepted"))
        monkeypatch.setattr(train_job, "_discard", lambda *_: None)
        with pytest.raises(UserError) as caught:
            train_job.run_train_job(settings, new_job(tmp_path), 0)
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
    assert 'unknown field "spec.podTemplateOverrides"' in message and "Upgrade Kubeflow Trainer" in message


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(item) for key, item in value.items()}}
    if isinstance(value, list) and len(value) == 1:
        return {"type": "array", "items": schema_of(value[0])}
    return {"x-kubernetes-preserve-unknown-fields": True}


@pytest.mark.parametrize("age", [1, 2], ids=["2.2", "2.1"])
def test_an_older_trainer_gets_all_that_it_knows(kubernetes, refusal, age):
    wanted = manifests(SETTINGS, "trial", ["job", "0"], [])[age]["spec"]
    install(kubernetes, definition(schema_of(wanted)))
    with pytest.raises(pytest.fail.Exception, match="it was accepted"):
        refusal("textmill")
    (stored,) = kubernetes.get("-nml", "trainjobs")["items"]
    assert stored["spec"] == wanted
    assert "a100" in str(wanted) and "terminationGracePeriodSeconds" not in str(wanted)


def test_an_invalid_one_gets_the_servers_reason(kubernetes, refusal):
    install(kubernetes, definition())
    message = refusal("textmill", SETTINGS.model_copy(update={"labels": {"team": "no label"}}))
    assert 'metadata.labels: Invalid value: "no label"' in message
