"""The servers under measurement."""

import http.client
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from .process import Child, Command, CpuClock, Failure, require, status_of, wait_for

READY = re.compile(r"accepting on (\w+://[\w.:]+)(?:, admin on http://([\w.:]+))?.*\n")
MQTT = re.compile(r"MQTT is on (mqtts?://[\d.]+:\d+)")


class Server(Child):
    """Inside its `with`, it accepts at `url`."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        self.started = time.monotonic()
        super().__init__(command, env)
        self.pid = self.process.pid

    def __enter__(self) -> Self:
        def has_started() -> bool:
            self.require_running()
            return self._is_ready()

        try:
            wait_for(self.name, has_started, 120, step=0.002)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _is_ready(self) -> bool:
        announcement = READY.search(self.log())
        if announcement:
            self.url, self.admin = announcement.groups()
        return bool(announcement)

    def settle(self) -> None:
        """Waits out the work of its start, which is no part of what a blob costs."""

        def is_idle() -> bool:
            clock = CpuClock(self.pid)
            time.sleep(0.03)
            return clock.seconds() < 0.003

        wait_for("the server to fall idle", is_idle, 60, step=0)

    def anonymous_mib(self) -> float:
        return status_of(self.pid, "RssAnon") / 1024

    def threads(self) -> int:
        return status_of(self.pid, "Threads")


class Peer(Server):
    """Another product. It accepts at `url` once its output matches `ready`."""

    def __init__(
        self, command: Command, url: str, ready: str, env: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(command, env)
        self.url, self._ready = url, re.compile(ready, re.DOTALL)

    def _is_ready(self) -> bool:
        self._announcement = self._ready.search(self.output() + self.log())
        return bool(self._announcement)

    @property
    def version(self) -> str:
        """The first group of `ready`."""
        assert self._announcement
        return self._announcement[1]


class Gateway(Server):
    def __init__(self, pmgate: Path, flags: Command, env: Mapping[str, str] | None = None) -> None:
        ports = ["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]
        super().__init__([pmgate, "serve", *ports, *flags], env)

    def mqtt_url(self) -> str:
        if announcement := MQTT.search(self.log()):
            return announcement[1]
        raise Failure(f"the gateway has no MQTT port: {self.log()[-2000:]}")

    def status(self) -> dict[str, Any]:
        return self._call("GET", "/v1/status")

    def steer(self, order: str, topic: str) -> None:
        """Not by `pmgate lane`, whose start would count as part of a drain."""
        self._call("POST", f"/v1/lanes/{topic}/{order}")

    def find(self, query: str) -> dict[str, Any]:
        return self._call("GET", f"/v1/blobs?{query}")

    def counter(self, name: str) -> float:
        metrics = self._ask("GET", "/metrics").decode()
        if sample := re.search(rf"^{name} (\S+)$", metrics, re.MULTILINE):
            return float(sample[1])
        raise Failure(f"the gateway has no metric {name}")

    def _call(self, method: str, path: str) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(self._ask(method, path))
        return answer

    def _ask(self, method: str, path: str) -> bytes:
        connection = http.client.HTTPConnection(self.admin, timeout=30)
        try:
            connection.request(method, path)
            answer = connection.getresponse()
            body = answer.read()
        except (OSError, http.client.HTTPException) as error:
            raise Failure(
                f"the gateway did not answer {path}: {error}: {self.log()[-2000:]}"
            ) from error
        finally:
            connection.close()
        require(answer.status == 200, f"{path} got {answer.status}: {body!r}")
        return body

    def backlog_bytes(self) -> int:
        return int(self.status()["backlog_bytes"])

    def wait_until_drained(self) -> None:
        wait_for("the backlog to reach Kafka", lambda: self.backlog_bytes() == 0, 120)
        self.require_all_forwarded()

    def require_all_forwarded(self) -> None:
        status = self.status()
        if status["parked_records"] or status["damaged_records"]:
            raise Failure(f"the backlog went elsewhere than to Kafka: {status}")
