"""Stands in for the scheduler and the kubelet, and runs one namespace's pods as processes.

Mounts become folders, and each pod has an address of its own on loopback. There is no image, no
cgroup and no read-only root, and Services carry no traffic.
"""

import itertools
import random
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from support import TIMEOUT
from support.http import ask

from . import volumes
from .cluster import Namespace, Refused

TICK = 0.2


class Node:
    def __init__(self, namespace: Namespace, binary: Path, folder: Path) -> None:
        self.namespace, self.folder = namespace, folder
        self.binary = shutil.copy(binary, folder / "pmgate")
        self.stopping = threading.Event()
        # By the pod's name, across restarts.
        self.exit_codes: dict[str, list[int]] = {}
        # The folder and the variables of each pod's container.
        self.surroundings: dict[str, tuple[str, dict[str, str]]] = {}
        self.gateways: dict[str, subprocess.Popen[bytes]] = {}
        unused = itertools.count(int(IPv4Address(f"127.{random.randrange(1, 255)}.0.1")))
        self._hosts: dict[str, IPv4Address] = defaultdict(lambda: IPv4Address(next(unused)))

    def host(self, pod: str) -> IPv4Address:
        return self._hosts[pod]

    def logs(self, prefix: str = "") -> str:
        """Of all containers of the pods whose names begin so."""
        files = sorted(self.folder.glob(f"{prefix}*.log"))
        return "".join(f"--- {it.stem}\n{it.read_text()}" for it in files)

    def execute(self, pod: str, *arguments: str) -> str:
        """As `kubectl exec POD -- pmgate`."""
        folder, variables = self.surroundings[pod]
        return subprocess.check_output(
            [self.binary, *arguments], cwd=folder, env=variables, text=True, timeout=TIMEOUT
        )

    def kill(self, pod: str) -> None:
        """As the loss of its machine: the gateway gets no time to copy or forward anything."""
        self.gateways[pod].kill()

    def resolve(self, name: str) -> str:
        """What the cluster's DNS would know, from the Endpoints of the headless Service."""
        pod, service, namespace, _ = name.split(".")
        endpoints = self.namespace.get(f"endpoints/{service}") or {}
        known = [it for part in endpoints.get("subsets", []) for it in part.get("addresses", [])]
        if namespace != self.namespace.name or pod not in [it.get("hostname") for it in known]:
            raise LookupError(f"{name} does not resolve")
        # As one number, the address is not loopback's to the gateway, which then wants its token.
        return str(int(self.host(pod)))

    def run(self) -> None:
        started: dict[str, Future[None]] = {}
        with ThreadPoolExecutor(32) as threads:
            try:
                while not self.stopping.wait(TICK):
                    for pod in self.namespace.get("pods")["items"]:
                        if pod["metadata"]["uid"] not in started:
                            started[pod["metadata"]["uid"]] = threads.submit(_Pod(self, pod).run)
            finally:
                self.stopping.set()
        for pod in started.values():
            pod.result()


class _Pod:
    def __init__(self, node: Node, pod: Any) -> None:
        self._node, self._namespace, self._pod, self._spec = node, node.namespace, pod, pod["spec"]
        self._name, self._uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        self._host = node.host(self._name)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._folders: dict[str, Path] = {}

    def run(self) -> None:
        try:
            binding = {"metadata": {"name": self._name}, "target": {"name": "node"}}
            self._namespace.call("POST", f"pods/{self._name}/binding", binding)
            self._mount()
            if self._spec["restartPolicy"] == "Never":
                self._run_job()
            else:
                self._run_gateway()
        except LookupError as error:
            (self._node.folder / f"{self._name}.log").write_text(f"{error!r}\n")
            self._report("Failed")
        finally:
            for process in self._processes:
                process.kill()
                process.wait()
            # Only its claims outlive a pod.
            shutil.rmtree(self._node.folder / self._uid, ignore_errors=True)
        while self._is_wanted():
            pass
        with suppress(Refused):
            order = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
            self._namespace.call("DELETE", f"pods/{self._name}", order)

    def _run_job(self) -> None:
        self._report("Running")
        stages = [[it] for it in self._spec.get("initContainers", [])] + [self._spec["containers"]]
        for containers in stages:
            processes = [self._start(it) for it in containers]
            while any(it.poll() is None for it in processes) and self._is_wanted():
                pass
            if any(it.poll() != 0 for it in processes):
                self._report("Failed")
                return
        self._report("Succeeded")

    def _run_gateway(self) -> None:
        (container,) = self._spec["containers"]
        process, reported = self._start(container), None
        self._node.gateways[self._name] = process
        while self._is_wanted():
            with suppress(LookupError):
                self._project()
            kinds = "startupProbe", "livenessProbe", "readinessProbe"
            ready = all(self._passes(container, kind) for kind in kinds)
            if ready != reported:
                self._report("Running", ready)
                reported = ready

        delay = container["lifecycle"]["preStop"]["sleep"]["seconds"]
        if not self._node.stopping.wait(delay):
            process.terminate()
            code = process.wait(self._spec["terminationGracePeriodSeconds"] - delay)
            self._node.exit_codes.setdefault(self._name, []).append(code)

    def _is_wanted(self) -> bool:
        if self._node.stopping.wait(TICK):
            return False
        metadata = (self._namespace.get(f"pods/{self._name}") or {}).get("metadata", {})
        return metadata.get("uid") == self._uid and "deletionTimestamp" not in metadata

    def _report(self, phase: str, ready: bool = False) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        # Endpoints may not be on loopback. Nothing connects to this address for documentation.
        address = f"192.0.2.{self._host.packed[-1] % 250 + 1}"
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
        status = {"phase": phase, "podIP": address, "conditions": [condition]}
        self._namespace.call("PATCH", f"pods/{self._name}/status", {"status": status})

    def _passes(self, container: Any, kind: str) -> bool:
        probe = container[kind]["httpGet"]
        (port,) = [it["containerPort"] for it in container["ports"] if it["name"] == probe["port"]]
        with suppress(OSError):
            return ask(f"{self._host}:{port}", "GET", probe["path"]).status == 200
        return False

    def _mount(self) -> None:
        for volume in self._spec.get("volumes", []):
            name = volume["name"]
            if claim := volume.get("persistentVolumeClaim"):
                # A claim that was deleted and made again is empty.
                found = self._namespace.get(f"persistentvolumeclaims/{claim['claimName']}")
                self._folders[name] = self._node.folder / found["metadata"]["uid"]
                volumes.attach(self._pod, self._folders[name])
            else:
                self._folders[name] = self._node.folder / self._uid / name
            if "emptyDir" in volume:
                volumes.make_empty(self._pod, self._folders[name])
        self._project()

    def _project(self) -> None:
        for volume in self._spec.get("volumes", []):
            if volume.keys().isdisjoint({"persistentVolumeClaim", "emptyDir"}):
                volumes.project(self._namespace, self._pod, volume, self._folders[volume["name"]])

    def _environment(self, container: Any) -> dict[str, str]:
        variables: dict[str, str] = {}
        for source in container.get("envFrom", []):
            data = volumes.data_of(self._namespace, f"secrets/{source['secretRef']['name']}")
            variables |= {name: value.decode() for name, value in data.items()}
        for variable in container.get("env", []):
            if "value" in variable:
                variables[variable["name"]] = variable["value"]
                continue
            source = variable["valueFrom"]["configMapKeyRef"]
            data = volumes.data_of(self._namespace, f"configmaps/{source['name']}")
            if source["key"] in data or not source.get("optional"):
                variables[variable["name"]] = data[source["key"]].decode()
        return variables | {"AWS_EC2_METADATA_DISABLED": "true"}

    def _start(self, container: Any) -> subprocess.Popen[bytes]:
        mounts = {it["mountPath"]: it["name"] for it in container.get("volumeMounts", [])}

        def here(text: str) -> str:
            def folder(found: re.Match[str]) -> str:
                if found[0] in mounts:
                    return str(self._folders[mounts[found[0]]])
                return str(self._node.folder / "not-mounted")

            text = re.sub(r"/etc/pmgate/[\w-]+|/var/lib/pmgate|/mnt/dax", folder, text)
            # `config check` opens no socket, so it judges the addresses that a real pod has.
            if container["args"][0] == "serve":
                text = text.replace("0.0.0.0", str(self._host))
            return re.sub(r"[\w.-]+\.svc\b", lambda it: self._node.resolve(it[0]), text)

        context = self._spec["securityContext"]
        working_folder = here(container.get("workingDir", "/"))
        variables = {name: here(value) for name, value in self._environment(container).items()}
        self._node.surroundings[self._name] = working_folder, variables
        with (self._node.folder / f"{self._name}.{container['name']}.log").open("ab") as log:
            process = subprocess.Popen(
                [self._node.binary, *map(here, container["args"])],
                cwd=working_folder,
                env=variables,
                user=context["runAsUser"] if volumes.IS_ROOT else None,
                group=context["runAsGroup"] if volumes.IS_ROOT else None,
                extra_groups=[context["fsGroup"]] if volumes.IS_ROOT else None,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process


@contextmanager
def running_node(namespace: Namespace, binary: Path) -> Iterator[Node]:
    # The pods' user could not enter pytest's own folders.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        Path(folder).chmod(0o755)
        node = Node(namespace, binary, Path(folder))
        running = thread.submit(node.run)
        try:
            yield node
        finally:
            node.stopping.set()
            # pytest shows this if the test failed.
            print(node.logs())
            running.result()
