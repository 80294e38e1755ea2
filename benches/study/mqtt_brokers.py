"""Mosquitto and RabbitMQ, each on loopback and with all its files in one folder."""

import getpass
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .process import CACHE, Child, free_ports, output_of, require, wait_for
from .servers import Peer

RABBITMQ = CACHE / "rabbitmq"
QUEUE = "vehicles"


def mosquitto(folder: Path) -> Peer:
    """With no subscriber and no persistence, it drops each message that it acknowledges."""
    (port,) = free_ports(1)
    settings = folder / "mosquitto.conf"
    _write_lines(
        settings,
        f"listener {port} 127.0.0.1",
        "allow_anonymous true",
        "persistence false",
        # Its Receive Maximum, which is 20 by default. This is the gateway's.
        "max_inflight_messages 256",
        "set_tcp_nodelay true",
        "connection_messages false",
        f"user {getpass.getuser()}",
    )
    program, env = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin"), {}
    if not program:
        program = str(CACHE / "mosquitto/usr/sbin/mosquitto")
        libraries = (CACHE / "mosquitto").glob("**/lib/*-linux-*")
        env = {"LD_LIBRARY_PATH": ":".join(map(str, libraries))}
    return Peer(
        [program, "-c", settings],
        f"mqtt://127.0.0.1:{port}",
        r"mosquitto version (\S+) running",
        env,
    )


class RabbitMq(Peer):
    """One node, whose MQTT plugin routes every vehicle's topic into one quorum queue."""

    @staticmethod
    def is_installed() -> bool:
        return (RABBITMQ / "complete").exists()

    def __init__(self, env: Mapping[str, str], port: int) -> None:
        self._env = env
        ready = r"Starting RabbitMQ (\S+) on.*Server startup complete"
        super().__init__(
            [RABBITMQ / "lib/rabbitmq/sbin/rabbitmq-server"], f"mqtt://127.0.0.1:{port}", ready, env
        )

    def require_queued(self, messages: int) -> None:
        """It acknowledges a message that it routes nowhere too, and that would cost it nothing."""
        control = RABBITMQ / "lib/rabbitmq/sbin/rabbitmqctl"
        command = [control, "list_queues", "--formatter=json", "name", "type", "messages"]
        expected = [{"name": QUEUE, "type": "quorum", "messages": messages}]

        def has_all() -> bool:
            return bool(json.loads(output_of(command, env=self._env)) == expected)

        # The count lags by some seconds.
        wait_for(f"RabbitMQ's quorum queue to hold {messages} messages", has_all, 60, step=1)


@contextmanager
def rabbitmq(folder: Path) -> Iterator[RabbitMq]:
    mqtt, mapper, distribution = free_ports(3)
    (folder / "definitions.json").write_text(json.dumps(_definitions()))
    _write_lines(folder / "plugins", "[rabbitmq_mqtt].")
    _write_lines(
        folder / "rabbitmq.conf",
        "listeners.tcp = none",
        f"mqtt.listeners.tcp.1 = 127.0.0.1:{mqtt}",
        "mqtt.allow_anonymous = true",
        "mqtt.tcp_listen_options.nodelay = true",
        "definitions.import_backend = local_filesystem",
        f"definitions.local.path = {folder / 'definitions.json'}",
        "log.connection.level = warning",
    )
    env = {
        "PATH": f"{RABBITMQ / 'bin'}:{os.environ['PATH']}",
        # Erlang keeps its cookie there.
        "HOME": str(folder),
        "ERL_EPMD_PORT": str(mapper),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        # For every node, the command-line tool's among them.
        "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "ERL_CRASH_DUMP_SECONDS": "0",
        "RABBITMQ_NODENAME": f"bench-{secrets.token_hex(4)}@localhost",
        "RABBITMQ_DIST_PORT": str(distribution),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
        "RABBITMQ_LOGS": "-",
        # With this its script becomes the node instead of forking it, so that a kill reaches it.
        "RUNNING_UNDER_SYSTEMD": "true",
    }
    # Erlang's port mapper is our child, since one that a node starts outlives the node.
    with Child([RABBITMQ / "bin/epmd"], env) as epmd, RabbitMq(env, mqtt) as broker:
        require(epmd.process.poll() is None, f"epmd has ended: {epmd.log()}")
        yield broker


def _definitions() -> dict[str, object]:
    """A client without a user name counts as `guest`."""
    queue = {"name": QUEUE, "durable": True, "arguments": {"x-queue-type": "quorum"}}
    # The plugin turns the slashes of a topic into dots.
    binding = {"source": "amq.topic", "routing_key": "v1.vehicles.*", "arguments": {}}
    rights = dict.fromkeys(("configure", "read", "write"), ".*")
    return {
        "vhosts": [{"name": "/"}],
        "users": [{"name": "guest", "password": "guest", "tags": []}],
        "permissions": [{"vhost": "/", "user": "guest", **rights}],
        "queues": [{"vhost": "/", "auto_delete": False, **queue}],
        "bindings": [{"vhost": "/", "destination": QUEUE, "destination_type": "queue", **binding}],
    }


def _write_lines(path: Path, *lines: str) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))
