from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from steering.conftest import deploy as deploy
from support.credentials import Credentials
from support.gateway import Gateway, running_gateway
from support.kafka import Broker
from tracing.ways import MQTT

from .certificates import Authority
from .issuer import Issuer, running_issuer

# Gives the gateway of all the module's tests that ask for these flags.
Shared = Callable[..., Gateway]


@pytest.fixture(scope="module")
def shared(
    binary: Path, broker: Broker, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Shared]:
    topic = broker.create_topic()
    with ExitStack() as gateways:

        @cache
        def start(*flags: str | Path) -> Gateway:
            folder = tmp_path_factory.mktemp("gateway")
            gateway = running_gateway(binary, folder, broker, topic, MQTT, *flags, faults="")
            return gateways.enter_context(gateway)

        yield start


@pytest.fixture(scope="session")
def authority(credentials: Credentials, tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(credentials.authority, tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def issuer() -> Iterator[Issuer]:
    with running_issuer() as issuer:
        yield issuer
