import os

import pytest

from support.live import Live
from support.tiny import save_tiny_model


@pytest.fixture(scope="session")
def noisy_model(tmp_path_factory):
    """With dropout, equal weights show that the random numbers were resumed too."""
    return save_tiny_model(tmp_path_factory.mktemp("noisy") / "model", hidden_dropout_prob=0.1)


@pytest.fixture
def live(tmp_path, noisy_model):
    cluster = Live(os.environ["LIVE_CLUSTER"], tmp_path, noisy_model)
    yield cluster
    cluster.remove()
