from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow.store.db import utils

from support.attempts import Killed
from support.kills import kill_after
from textmill.runtime.environment import Environment
from textmill.tracking.client import connect, experiment_id


def test_a_database_whose_creation_is_killed_does_not_exist_and_the_next_run_creates_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTMILL_HOME", str(tmp_path / "100% new?"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    environment = Environment.from_environment()
    with kill_after(utils, ["_get_alembic_config"]), pytest.raises(Killed):
        connect(environment)
    assert not environment.mlflow_exists
    client = connect(environment)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: experiment_id(client, environment, "reviews"), range(4))) == {"1"}
    assert sorted(path.name for path in environment.home.iterdir() if path.name != "artifacts") == ["mlflow.db"]
