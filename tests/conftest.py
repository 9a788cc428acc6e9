import gc
import inspect
import os
import shutil

import pytest

# Before any library reads them. No test reaches a host that it did not start itself, but for `make test-live`.
if "LIVE_CLUSTER" not in os.environ:
    for name in list(os.environ):
        if name.startswith(("AWS_", "MLFLOW_", "TEXTMILL_", "KUBERNETES_", "KF_PIPELINES_")):
            del os.environ[name]
    os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"], os.devnull)
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles textmill again

pytest_plugins = ["support.s3"]


def pytest_collection_modifyitems(items):
    """The long tests go first, so that parallel workers end together."""
    items.sort(key=lambda item: item.get_closest_marker("dag") is None)


@pytest.fixture(scope="session", autouse=True)
def quick_stack_traces():
    """kfp inspects the stack for each setting of a task. For a frame without a file, as the test runner has, that
    searches every loaded module, and a pipeline takes ten seconds to compile."""
    for frame in inspect.stack(0):
        inspect.modulesbyfile.setdefault(frame.filename, "__main__")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a randomly initialised two-layer BERT and its tokenizer."""
    from support.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "model")


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to create its tables, so tests copy this file."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder = tmp_path_factory.mktemp("database")
    SqlAlchemyStore(f"sqlite:///{folder}/mlflow.db", str(folder)).engine.dispose()
    return folder / "mlflow.db"


@pytest.fixture(scope="session")
def new_mill(tmp_path_factory, tiny_model, empty_database):
    """Makes a `Mill` with its own home, and points the environment at it through a MonkeyPatch."""
    from support.mill import Mill

    def make(patch):
        gc.freeze()  # or each full collection takes a second, with every library loaded
        folder = tmp_path_factory.mktemp("mill")
        (folder / "home").mkdir()
        shutil.copy(empty_database, folder / "home")
        patch.setenv("TEXTMILL_HOME", str(folder / "home"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/home/mlflow.db")
        return Mill(folder, tiny_model)

    return make


@pytest.fixture
def mill(new_mill, monkeypatch):
    """Its reported intervals are rough, as they take a tenth of a job's time. The gate's bounds are not."""
    monkeypatch.setattr("textmill.evaluation.bootstrap._INTERVAL_RESAMPLES", 100)
    return new_mill(monkeypatch)


@pytest.fixture
def webhook(mill, monkeypatch):
    """A `Receiver` that the environment names. Retries don't pause."""
    from support.webhook import receiving

    monkeypatch.setattr("textmill.tracking.webhook.RETRY_PAUSES", (0, 0))
    with receiving() as receiver:
        monkeypatch.setenv("TEXTMILL_WEBHOOK_URL", receiver.url)
        yield receiver
