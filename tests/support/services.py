"""MinIO, PostgreSQL and the MLflow server of k8s/, on 127.0.0.1."""

import contextlib
import json
import os
import pwd
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import boto3
import psycopg

from support.manifests import launch_of, render, secret
from support.servers import free_port, serving, wait_until
from support.tools import TOOLS, tool

BUCKET = "textmill"
_NOT_POSTGRESQL = ("kubernetes", "etcd", "kustomize", "minio", "seaweedfs")


def bare_environment():
    """What keeps a process off the network and off the other tests' cores, and nothing else of this one's."""
    kept = ("AWS_EC2_METADATA_DISABLED", "MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI", "OMP_NUM_THREADS")
    return {name: os.environ[name] for name in (*kept, "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY")}


def host_environment(home):
    return bare_environment() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "HOME": str(home)}


def status_of(url, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=120) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


@dataclass(frozen=True)
class Services:
    s3_endpoint: str
    s3_keys: dict[str, str]
    database: str
    mlflow: str

    @property
    def s3(self):
        return s3_client(self.s3_endpoint, self.s3_keys)


def s3_client(endpoint, keys):
    session = boto3.Session(keys["AWS_ACCESS_KEY_ID"], keys["AWS_SECRET_ACCESS_KEY"], region_name="us-east-1")
    return session.client("s3", endpoint_url=endpoint)


@contextlib.contextmanager
def services(folder, serve_mlflow=None):
    """MLflow starts as the dev overlay starts it. `serve_mlflow(command, port, environment)` is like `serving`."""
    objects = render("overlays/dev")
    keys, (_, postgres) = secret(objects, "textmill-s3"), launch_of(objects, "StatefulSet", "postgres")
    with minio(folder / "minio", keys) as endpoint, postgresql(postgres) as address:
        s3_client(endpoint, keys).create_bucket(Bucket=BUCKET)
        port, (command, environment) = free_port(), launch_of(objects, "Deployment", "mlflow")
        here = {"--host": "127.0.0.1", "--port": port, "--workers": 1}
        command = [f"{flag}={here[flag]}" if (flag := word.split("=")[0]) in here else word for word in command]
        assert "--host=127.0.0.1" in command
        database = environment["MLFLOW_BACKEND_STORE_URI"].replace("@postgres:5432/", f"@{address}/")
        assert address in database
        environment |= {"AWS_ENDPOINT_URL": endpoint, "MLFLOW_BACKEND_STORE_URI": database}
        if serve_mlflow:
            server = serve_mlflow(command, port, environment)
        else:
            server = serving(command, port, env=host_environment(folder) | environment, cwd=folder)
        with server as mlflow:
            wait_until(lambda: status_of(f"{mlflow}/health") == 200, "MLflow")
            yield Services(endpoint, keys, database, mlflow)


@contextlib.contextmanager
def minio(folder, keys):
    port = free_port()
    environment = {
        "HOME": str(folder.parent),
        "MINIO_ROOT_USER": keys["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": keys["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    with serving([tool("minio"), "server", f"--address=127.0.0.1:{port}", folder], port, env=environment) as url:
        wait_until(lambda: status_of(f"{url}/minio/health/cluster") == 200, "MinIO")
        yield url


@contextlib.contextmanager
def postgresql(variables):
    """Yields `host:port`. As in PostgreSQL's image, the variables give one user, and a database of that name."""
    user, password, port = variables["POSTGRES_USER"], variables["POSTGRES_PASSWORD"], free_port()
    with tempfile.TemporaryDirectory(prefix="postgresql-") as scratch:
        folder = Path(scratch)
        (folder / "password").write_text(password)
        programs, owner = _for_nobody(folder) if os.geteuid() == 0 else (tool("postgres").parent, {})
        options = {"cwd": folder, "env": {"PGDATA": f"{folder}/data"}, **owner}
        initdb = [programs / "initdb", f"--username={user}", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        done = subprocess.run([*initdb, "--encoding=UTF8", "--locale=C"], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        with serving([programs / "postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"], port, **options):

            def connect():
                with contextlib.suppress(psycopg.OperationalError):  # it listens before it is ready
                    return psycopg.connect(f"postgresql://{user}:{password}@127.0.0.1:{port}/postgres", autocommit=True)

            with wait_until(connect, "PostgreSQL") as connection:
                connection.execute(f"CREATE DATABASE {user}")
            try:
                yield f"127.0.0.1:{port}"
            finally:
                # Its children leave the process group, and only an orderly end frees its shared memory.
                pid_file = folder / "data" / "postmaster.pid"
                os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
                wait_until(lambda: not pid_file.exists(), "PostgreSQL to end")


def _for_nobody(folder):
    """PostgreSQL refuses to run as root, and another user may not be able to enter root's checkout."""
    # Its programs know their own folder, so a plain copy won't do. The packages are those of `make tools`.
    packages = [json.loads(file.read_text()) for file in TOOLS.glob("conda-meta/*.json")]
    urls = [package["url"] for package in packages if not package["name"].startswith(_NOT_POSTGRESQL)]
    places = [f"--root-prefix={TOOLS.parent / 'mamba'}", f"--prefix={folder / 'programs'}"]
    command = ["micromamba", "create", "--yes", "--quiet", "--offline", "--always-copy", *places, *urls]
    done = subprocess.run(command, env=os.environ | {"HOME": str(folder)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, nobody.pw_uid, nobody.pw_gid)
    return folder / "programs" / "bin", {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
