"""A real control plane on loopback: etcd, the API server and the controllers. It has no node."""

import json
import secrets
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

from support import TIMEOUT, free_ports, wait_for
from support.credentials import Credentials

CONTROLLERS = "statefulset,job,endpoint,disruption,serviceaccount,garbagecollector,pvc-protection"
GROUPS = {
    "statefulsets": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "servicemonitors": "apis/monitoring.coreos.com/v1",
    "prometheusrules": "apis/monitoring.coreos.com/v1",
}


class Refused(Exception):
    def __init__(self, status: int, answer: bytes) -> None:
        super().__init__(status, answer)
        self.status = status


@dataclass(frozen=True)
class Cluster:
    port: int
    token: str
    trust: ssl.SSLContext
    kubeconfig: Path

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """A body of bytes is YAML."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/yaml"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection = HTTPSConnection("127.0.0.1", self.port, timeout=TIMEOUT, context=self.trust)
        with closing(connection):
            connection.request(method, path, data, headers)
            answer = connection.getresponse()
            if answer.status >= 300:
                raise Refused(answer.status, answer.read())
            return json.load(answer)


@dataclass(frozen=True)
class Namespace:
    """A path is `KIND`, `KIND/NAME` or `KIND/NAME/PART`."""

    cluster: Cluster
    name: str

    def call(self, method: str, path: str, body: Any = None) -> Any:
        group = GROUPS.get(path.split("/")[0], "api/v1")
        return self.cluster.call(method, f"/{group}/namespaces/{self.name}/{path}", body)

    def get(self, path: str) -> Any:
        """None if there is no such object."""
        try:
            return self.call("GET", path)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return None

    def names(self, kind: str) -> list[str]:
        return sorted(it["metadata"]["name"] for it in self.get(kind)["items"])

    def put_secret(self, name: str, files: dict[str, str]) -> None:
        secret = {"metadata": {"name": name}, "stringData": files}
        if self.get(f"secrets/{name}"):
            self.call("PUT", f"secrets/{name}", secret)
        else:
            self.call("POST", "secrets", secret)


def restricted_namespace(cluster: Cluster) -> Namespace:
    name = f"fleet-{secrets.token_hex(4)}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    namespace = Namespace(cluster, name)
    wait_for("the default service account", lambda: namespace.get("serviceaccounts/default"))
    return namespace


@contextmanager
def _running(folder: Path, program: str, flags: dict[str, object]) -> Iterator[None]:
    command = [program, *(f"--{name}={value}" for name, value in flags.items())]
    with (folder / f"{program}.log").open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def _kubeconfig(port: int, token: str, authority: Path) -> str:
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(authority)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    return json.dumps(config)


@contextmanager
def running_cluster(folder: Path, crds: list[Path]) -> Iterator[Cluster]:
    port, token = free_ports(3), secrets.token_hex()
    authority = Credentials(folder).authority.certificate
    trust = ssl.create_default_context(cafile=authority)
    # From Python 3.13 on, the default wants extensions that these certificates lack.
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    cluster = Cluster(port, token, trust, folder / "kubeconfig")
    cluster.kubeconfig.touch(0o600)
    cluster.kubeconfig.write_text(_kubeconfig(port, token, authority))
    (folder / "users").write_text(f"{token},test,test,system:masters\n")
    store, peer = f"http://127.0.0.1:{port + 1}", f"http://127.0.0.1:{port + 2}"

    etcd: dict[str, object] = {
        "data-dir": folder / "etcd",
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
    }
    api_server: dict[str, object] = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": folder / "server.pem",
        "tls-private-key-file": folder / "server.key",
        "token-auth-file": folder / "users",
        "authorization-mode": "RBAC",
        "service-account-issuer": "test",
        "service-account-key-file": folder / "jwt.key",
        "service-account-signing-key-file": folder / "jwt.key",
        "service-cluster-ip-range": "198.51.100.0/24",
    }
    controllers: dict[str, object] = {
        "kubeconfig": cluster.kubeconfig,
        "controllers": CONTROLLERS,
        "leader-elect": "false",
        "secure-port": 0,
    }

    def answers(path: str) -> bool:
        with suppress(OSError, Refused):
            return bool(cluster.call("GET", path))
        return False

    with ExitStack() as programs:
        programs.enter_context(_running(folder, "etcd", etcd))
        programs.enter_context(_running(folder, "kube-apiserver", api_server))
        wait_for(f"the API server (see {folder})", lambda: answers("/api/v1/namespaces/default"))
        for crd in crds:
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            cluster.call("POST", path, crd.read_bytes())
        programs.enter_context(_running(folder, "kube-controller-manager", controllers))
        yield cluster
