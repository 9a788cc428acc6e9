import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from textmill.runtime.disk import FullDiskError, explaining_full_disk
from textmill.runtime.errors import UserError

ON_A_SMALL_DISK = """
import os, sys
from pathlib import Path
import numpy as np, pyarrow as pa, safetensors.numpy
from textmill.jobs.job import Job
from textmill.jobs.status import result_or_raise
from textmill.steps.context import step_context
from textmill.store.entries import Store

small, large, much = Path(sys.argv[1]), Path(sys.argv[2]), np.zeros(2**20)
(large / "in").mkdir()
np.save(large / "in" / "array", much)

def fill_store(step):
    with (small / "ballast").open("wb", buffering=0) as file:
        file.write(much.tobytes())
    step.store.backend.write("key", b"content")

for number, (variable, work) in enumerate([
    ("TMPDIR", lambda step: safetensors.numpy.save_file({"weight": much}, step.scratch / "model.safetensors")),
    ("HF_HOME", lambda step: (small / "blob").write_bytes(much.tobytes())),
    ("TEXTMILL_STORE", lambda step: step.store.add("things/a", large / "in")),
    ("TEXTMILL_STORE", fill_store),
]):
    os.environ |= dict.fromkeys(["TMPDIR", "HF_HOME", "TEXTMILL_STORE", "TEXTMILL_HOME"], str(large))
    os.environ[variable], sys.modules["tempfile"].tempdir = str(small), None
    job = Job(Store.open(os.environ["TEXTMILL_STORE"]), f"job{number}")
    try:
        with step_context("train", job.id, 1) as step:
            work(step)
    except Exception:
        try:
            result_or_raise(job, "")
        except Exception as error:
            print(str(error).strip())
    assert job.store.find("things/a") is None and not list(job.store.backend.unfinished())
    (small / "blob").unlink(missing_ok=True)
"""


def test_the_folder_on_a_full_file_system_is_named(tmp_path):
    """A file system of 2 MB that only the test's own process sees."""
    (small := tmp_path / "small").mkdir()
    (large := tmp_path / "large").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', small]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this system gives a process no mounts of its own")
    done = subprocess.run(
        [*mounted, sys.executable, "-c", ON_A_SMALL_DISK, small, large], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    cures = ["set TMPDIR", "set HF_HOME", "free some with `textmill gc`", "free some with `textmill gc`"]
    for line, cure in zip(done.stdout.splitlines(), cures, strict=True):
        assert f"The disk that holds {small} is full. Make room, or {cure}" in line


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "write", [lambda path: Path(path).write_text("1"), lambda path: pa.OSFile(path, "w").write(b"1")]
)
def test_a_full_disk_is_seen_behind_another_explanation(write):
    with pytest.raises(FullDiskError, match="Make room, or set"), explaining_full_disk():
        try:
            write("/dev/full")
        except OSError as error:
            raise UserError("The file can't be loaded.") from error


def test_other_errors_pass_unchanged():
    with pytest.raises(PermissionError), explaining_full_disk():
        raise PermissionError(13, "Permission denied")
