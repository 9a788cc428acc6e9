"""A real Kubernetes control plane on 127.0.0.1. It has no kubelet, so pods are placed but never start."""

import contextlib
import json
import secrets
import subprocess

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.servers import free_port, serving, wait_until
from support.tools import tool


@contextlib.contextmanager
def api_server(folder):
    """Yields an empty `Kubernetes`, with RBAC on. `folder` gets its state."""
    port, client_port, peer_port, token = free_port(), free_port(), free_port(), secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    key = folder / "accounts.key"
    key.write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    clients, peers = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    etcd = [
        tool("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    server = [
        tool("kube-apiserver"),
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer=https://127.0.0.1:{port}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    with serving(etcd, client_port), serving(server, port):
        kubernetes = Kubernetes(folder, port, token)
        wait_until(lambda: kubernetes.kubectl("get", "--raw=/readyz", check=False).returncode == 0, "the API server")
        yield kubernetes


def custom_resource(group, version, kind, schema, **version_keys):
    """The definition of a namespaced kind with one version."""
    plural = f"{kind.lower()}s"
    served = {"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served | version_keys],
        },
    }


class Kubernetes:
    def __init__(self, folder, port, token):
        self.folder, self.port, self.certificate = folder, port, folder / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig("admin", token)
        """An administrator's."""

    def write_kubeconfig(self, user, token):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.certificate)}
        keys = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.folder / f"{user}.kubeconfig"
        path.write_text(yaml.safe_dump(keys))
        return path

    def kubectl(self, *arguments, stdin=None, check=True):
        command = [tool("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *arguments]
        done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=240)
        assert not check or done.returncode == 0, done.stderr
        return done

    def apply(self, *objects, options=(), check=True):
        """Unknown fields and warnings, such as Pod Security's, are errors."""
        strict = ["--server-side", "--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", *strict, *options, "-f-", stdin=yaml.safe_dump_all(objects), check=check)

    def get(self, *arguments):
        """The object, or the list, or None."""
        return json.loads(self.kubectl("get", *arguments, "--ignore-not-found", "-ojson").stdout or "null")

    def add_namespace(self, name):
        # No controller is there to create the account that pods use by default.
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}},
        )

    def add_node(self, name, labels=None, taints=(), gpus=0, cpu="64", memory="256Gi", disk="500Gi"):
        capacity = {"cpu": cpu, "memory": memory, "ephemeral-storage": disk, "pods": "110"}
        capacity |= {"nvidia.com/gpu": str(gpus)} if gpus else {}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels or {}},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self.kubectl("create", "-f-", stdin=json.dumps(node))
        # This also removes the not-ready taint that every new node gets.
        self.kubectl("patch", "node", name, "--type=merge", "-p", json.dumps({"spec": {"taints": list(taints)}}))

    def token(self, namespace, account):
        return self.kubectl("-n", namespace, "create", "token", account).stdout.strip()

    def scheduler(self):
        """A context in which kube-scheduler runs."""
        return self._component("kube-scheduler")

    def controllers(self, *names):
        """A context in which these controllers of kube-controller-manager run."""
        plugins = f"--flex-volume-plugin-dir={self.folder}/plugins"
        return self._component("kube-controller-manager", f"--controllers={','.join(names)}", plugins)

    def _component(self, name, *options):
        port = free_port()
        listening = ["--bind-address=127.0.0.1", f"--secure-port={port}", "--leader-elect=false"]
        return serving([tool(name), f"--kubeconfig={self.kubeconfig}", *listening, *options], port)
