import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.credentials import Credentials
from support.gateway import Gateway, Serve, running_gateway
from support.kafka import Broker, running_broker
from support.mqtt_clients import Client, MosquittoPub, Paho, running_hivemq

# Helpers whose assertions are to show their values.
pytest.register_assert_rewrite(
    "identity.client",
    "managed.aws",
    "managed.site",
    "mqtt.rig",
    "replica.site",
    "steering.deployment",
    "steering.fleet",
    "steering.vehicles",
    "store.blobs",
    "store.commands",
    "tracing.access_log",
    "tracing.runbook",
    "tracing.tools",
    "tus.rig",
)

# Every server is on loopback, whatever proxy this host has.
os.environ["no_proxy"] = "127.0.0.1"
# A run that is cut off still stops its servers.
signal.signal(signal.SIGTERM, signal.default_int_handler)
# A shell starts a background job with SIGINT ignored, and the examples would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--pmgate", type=Path, required=True, help="the binary under test")


@pytest.fixture(scope="session")
def binary(pytestconfig: pytest.Config) -> Path:
    return Path(pytestconfig.getoption("--pmgate"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    with running_broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def credentials(tmp_path_factory: pytest.TempPathFactory) -> Credentials:
    return Credentials(tmp_path_factory.mktemp("credentials"))


@pytest.fixture(scope="session")
def mqtt_clients() -> Iterator[dict[str, Client]]:
    with running_hivemq() as hivemq:
        yield {"mosquitto_pub": MosquittoPub(), "paho": Paho(), "hivemq": hivemq}


@pytest.fixture
def serve(
    binary: Path, broker: Broker, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Serve]:
    with ExitStack() as gateways:

        def start(
            *flags: str | Path,
            topic: str | None = None,
            faults: str = "",
            env: Mapping[str, str] | None = None,
            replacing: Gateway | None = None,
        ) -> Gateway:
            if replacing:
                replacing.process.kill()
                replacing.process.wait()
                folder, topic = replacing.state_dir.parent, replacing.topic
            else:
                folder, topic = tmp_path_factory.mktemp("gateway"), topic or broker.create_topic()
            gateway = running_gateway(binary, folder, broker, topic, *flags, faults=faults, env=env)
            return gateways.enter_context(gateway)

        yield start


@pytest.fixture
def blob() -> bytes:
    """Of a typical size, with every byte value, and with an end that a text tool would trim."""
    return bytes(range(256)) + os.urandom(240 * 1024) + b"\r\n"


@pytest.fixture
def blob_file(blob: bytes, tmp_path: Path) -> Path:
    (tmp_path / "blob").write_bytes(blob)
    return tmp_path / "blob"
