"""HiveMQ's Java client. One JVM, which runs Publish.java, holds all connections."""

import itertools
import os
import subprocess
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue

from support import ROOT, TIMEOUT
from support.mqtt_clients.client import Listener, Options, Publish


class _OneMessage:
    def __init__(self, blob: bytes) -> None:
        self._blob = blob
        self.outcome: SimpleQueue[str | None] = SimpleQueue()

    def connected(self, publish: Publish) -> None:
        publish(0, self._blob)

    def reported(self, number: int, failure: str | None) -> None:
        self.outcome.put(failure)


class HiveMq:
    def __init__(self, jvm: subprocess.Popen[str]) -> None:
        self._jvm = jvm
        self._writing = threading.Lock()
        self._names = map(str, itertools.count())
        self._listeners: dict[str, Listener] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def publish_once(self, options: Options, blob: bytes) -> str | None:
        message = _OneMessage(blob)
        with self._connection(options, message, reconnect=False):
            return message.outcome.get(timeout=TIMEOUT)

    @contextmanager
    def stay_connected(self, options: Options, listener: Listener) -> Iterator[None]:
        with self._connection(options, listener, reconnect=True):
            yield

    @contextmanager
    def _connection(self, options: Options, listener: Listener, reconnect: bool) -> Iterator[None]:
        name, identity = next(self._names), options.identity
        settings = {
            "port": options.port,
            "version": options.version,
            "qos": options.qos,
            "clientId": options.client_id,
            "topic": options.topic,
            "keepSession": options.keep_session,
            "reconnect": reconnect,
            "authority": options.authority,
            "certificate": identity and identity.certificate,
            "key": identity and identity.key,
            "password": options.password,
        }
        self._listeners[name] = listener
        self._tell(
            name, "connect", *(f"{key}={it}" for key, it in settings.items() if it is not None)
        )
        try:
            yield
        finally:
            del self._listeners[name]
            self._tell(name, "close")

    def _publish(self, name: str, number: int, payload: bytes) -> None:
        self._tell(name, "publish", str(number), b64encode(payload).decode())

    def _tell(self, *fields: str) -> None:
        with self._writing:
            print(*fields, sep="\t", file=self._jvm.stdin, flush=True)

    def _listen(self) -> None:
        assert self._jvm.stdout
        for line in self._jvm.stdout:
            name, *event = line.rstrip("\n").split("\t")
            if not (listener := self._listeners.get(name)):
                continue
            match event:
                case ["connected"]:
                    listener.connected(partial(self._publish, name))
                case ["published", number]:
                    listener.reported(int(number), None)
                case ["failed", number, failure]:
                    listener.reported(int(number), failure)


@contextmanager
def running_hivemq() -> Iterator[HiveMq]:
    # scripts/test-clients fetches the jars. A short run is over before the optimising compiler
    # pays off.
    command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    command += ["-cp", f"{os.environ['HIVEMQ_JARS']}/*", str(ROOT / "tests/clients/Publish.java")]
    jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    try:
        yield HiveMq(jvm)
    finally:
        jvm.kill()
        jvm.wait()
