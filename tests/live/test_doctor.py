import os

import pytest

from textmill import pipelines
from textmill.config.cluster import load_cluster
from textmill.pipelines.cluster import doctor
from textmill.pipelines.cluster.connection import connected
from textmill.pipelines.cluster.kfp_version import KfpVersion

pytestmark = pytest.mark.live


def version_of(live):
    with connected(live.cluster) as client:
        return KfpVersion.of(client)


def test_the_profile_as_given_passes_with_a_real_run(live, monkeypatch):
    gpu = load_cluster(os.environ["LIVE_CLUSTER"]).gpu
    monkeypatch.setattr(doctor, "SMOKE_MODEL", live.name)
    findings = pipelines.doctor(live.profile(gpu=gpu and gpu.model_dump(mode="json")), run=True)
    assert [finding for finding in findings if finding.status in ("failed", "warning")] == []
    assert (findings[-1].check, findings[-1].status) == ("Run", "ok")


def test_a_standalone_kfp_is_not_believed_to_use_another_namespace(live):
    if version_of(live).is_multi_user:
        pytest.skip("a multi-user KFP refuses a namespace that is not the user's")
    (finding,) = [found for found in pipelines.doctor(live.profile(namespace="other")) if found.status == "failed"]
    assert finding.check == "Namespace"
    assert f"{live.cluster.namespace or 'kubeflow'}, not other" in finding.message


def test_a_retry_policy_is_taken_or_refused_with_what_to_do(live):
    profile = live.profile(retry_policy="Always")
    if version_of(live).is_before(2, 18):
        with pytest.raises(pipelines.UserError, match=r"(?s)Remove retry_policy.*workflow-defaults\.yaml"):
            live.submit(profile=profile)
    else:
        live.hears(live.submit(profile=profile), "Starting snapshot")
