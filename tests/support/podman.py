"""podman with settings and storage of its own, and a base image that needs no registry."""

import os
import shutil
import subprocess

from support.tools import ROOT

BASE = "localhost/textmill-test-base"
IMAGE = "localhost/textmill:test"

# What podman needs inside a container or a small VM: no systemd, no sysctls, no raised limits.
_CONTAINERS = """\
[containers]
default_sysctls = []
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


class Podman:
    """Its layers stay in .tools/podman, so that a second build installs only textmill."""

    def __init__(self):
        missing = [name for name in ("podman", "runc", "mmdebstrap") if not shutil.which(name)]
        assert not missing, f"install these first, as with `apt-get install {' '.join(missing)}`"
        self.folder = ROOT / ".tools" / "podman"
        self.folder.mkdir(parents=True, exist_ok=True)
        containers, storage = self.folder / "containers.conf", self.folder / "storage.conf"
        containers.write_text(_CONTAINERS)
        storage.write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{self.folder}/storage"\nrunroot = "{self.folder}/run"\n'
        )
        self.environment = os.environ | {"CONTAINERS_CONF": str(containers), "CONTAINERS_STORAGE_CONF": str(storage)}

    def __call__(self, *arguments, check=True):
        return self._run(["podman", *map(str, arguments)], check=check)

    def build(self):
        if self("image", "exists", BASE, check=False).returncode:
            archive = self.folder / "base.tar"
            packages = "--include=python3,python3-venv,ca-certificates"
            self._run(["mmdebstrap", "--variant=minbase", packages, "bookworm", archive])
            self("import", "--change=ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin", archive, BASE)
            archive.unlink()
        name, tag = IMAGE.split(":")
        settings = {"ENGINE": "podman", "BASE_IMAGE": BASE, "IMAGE": name, "TAG": tag}
        self._run(["make", "images", "TARGETS=cpu"], settings | {"BUILD_OPTIONS": "--pull=never --network=host"})

    def _run(self, command, variables=None, check=True):
        environment = self.environment | (variables or {})
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=3600)
        assert not check or done.returncode == 0, (done.stdout + done.stderr)[-5000:]
        return done
