"""Mosquitto's `mosquitto_pub`, a process for each connection."""

import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from support import TIMEOUT
from support.mqtt_clients.client import Listener, Options

_LAST_ANSWER = re.compile(rb"received PUB(?:ACK|COMP) \(Mid: (\d+), RC:(\d+)\)")


def _command(options: Options) -> list[str | Path]:
    command: list[str | Path] = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(options.port)]
    command += ["-V", options.version.replace(".", ""), "-q", str(options.qos)]
    command += ["-i", options.client_id, "-t", options.topic]
    if options.keep_session:
        command += ["--disable-clean-session"]
    if options.authority:
        command += ["--cafile", options.authority]
    if options.identity:
        command += ["--cert", options.identity.certificate, "--key", options.identity.key]
    if options.password:
        command += ["-u", "ignored", "-P", options.password]
    return command


class MosquittoPub:
    def publish_once(self, options: Options, blob: bytes) -> str | None:
        command = [*_command(options), "--stdin-file"]
        done = subprocess.run(command, input=blob, capture_output=True, timeout=TIMEOUT)
        # After a negative acknowledgement it warns, and exits with 0.
        if done.returncode or done.stderr:
            return f"exit code {done.returncode}: {done.stderr.decode()}"
        return None

    @contextmanager
    def stay_connected(self, options: Options, listener: Listener) -> Iterator[None]:
        # It tells of single messages only in its debug output.
        command = ["stdbuf", "--output=L", *_command(options), "--stdin-line", "--debug"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        numbers: dict[int, int] = {}

        def publish(number: int, payload: bytes) -> None:
            assert process.stdin
            # Its packet ids count from 1, and skip 0 when they wrap.
            numbers[number % 65535 + 1] = number
            process.stdin.write(payload + b"\n")
            process.stdin.flush()

        def listen() -> None:
            assert process.stdout
            with suppress(BrokenPipeError):
                for line in process.stdout:
                    if b"received CONNACK (0)" in line:
                        listener.connected(publish)
                    elif answer := _LAST_ANSWER.search(line):
                        packet_id, code = int(answer[1]), int(answer[2])
                        failure = f"{code:#x}" if code >= 0x80 else None
                        listener.reported(numbers.pop(packet_id), failure)

        reader = threading.Thread(target=listen)
        reader.start()
        try:
            yield
        finally:
            process.kill()
            process.wait()
            reader.join()
