"""Mosquitto's, Paho's and HiveMQ's clients publish over TLS, in both versions and at each QoS."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from support import wait_for
from support.credentials import Credentials
from support.gateway import Gateway, running_gateway
from support.kafka import Broker, Record
from support.mqtt_clients import VERSIONS, Client, Options

pytestmark = [
    pytest.mark.parametrize("credential", ["certificate", "jwt"]),
    pytest.mark.parametrize("version", VERSIONS),
    pytest.mark.parametrize("client", ["mosquitto_pub", "paho", "hivemq"]),
]


@pytest.fixture(scope="module")
def gateway(
    binary: Path, broker: Broker, credentials: Credentials, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Gateway]:
    folder, topic = tmp_path_factory.mktemp("gateway"), broker.create_topic()
    flags = ["--mqtt-listen=127.0.0.1:0", *credentials.tls_flags, *credentials.token_flags]
    with running_gateway(binary, folder, broker, topic, *flags, faults="") as gateway:
        yield gateway


@pytest.fixture
def vehicle(request: pytest.FixtureRequest) -> str:
    """Each test has its own, since all share the gateway."""
    return f"car-{hash(request.node.name):x}"


@pytest.fixture
def each_qos(
    version: str, credential: str, vehicle: str, gateway: Gateway, credentials: Credentials
) -> list[Options]:
    """The vehicle's connections for QoS 0, 1 and 2."""
    identity = credentials.identity(vehicle) if credential == "certificate" else None
    password = credentials.jwt(vehicle) if credential == "jwt" else None
    return [
        Options(
            gateway.mqtt_port,
            version,
            qos,
            client_id=f"modem-{qos}",
            topic=f"v1/vehicles/{vehicle}" + ("/telemetry" if qos == 2 else ""),
            authority=credentials.authority.certificate,
            identity=identity,
            password=password,
        )
        for qos in (0, 1, 2)
    ]


def publish_side_by_side(client: Client, each_qos: list[Options], blob: bytes) -> list[str | None]:
    """Each payload is its QoS and then the blob."""
    with ThreadPoolExecutor() as threads:
        return list(
            threads.map(lambda it: client.publish_once(it, bytes([it.qos]) + blob), each_qos)
        )


def test_a_blob_arrives_byte_for_byte_at_each_qos(
    client: str,
    mqtt_clients: dict[str, Client],
    gateway: Gateway,
    vehicle: str,
    each_qos: list[Options],
    blob: bytes,
) -> None:
    assert publish_side_by_side(mqtt_clients[client], each_qos, blob) == [None, None, None]

    # Nothing tells a client when its message of QoS 0 is stored.
    def arrived() -> list[Record] | None:
        records = [it for it in gateway.records() if it.blob.endswith(blob)]
        return records if any(it.blob[0] == 0 for it in records) else None

    records = wait_for("the message of QoS 0", arrived)
    assert sorted((it.blob, it.vehicle, it.headers["mqtt-topic"]) for it in records) == [
        (bytes([it.qos]) + blob, vehicle, it.topic) for it in each_qos
    ]


def test_another_vehicles_topic_is_neither_reported_as_published_nor_stored(
    client: str,
    version: str,
    mqtt_clients: dict[str, Client],
    gateway: Gateway,
    each_qos: list[Options],
    blob: bytes,
) -> None:
    refused_before = gateway.refusals("forbidden")
    as_another = [replace(it, topic="v1/vehicles/another") for it in each_qos]
    _, qos_1, qos_2 = publish_side_by_side(mqtt_clients[client], as_another, blob)

    assert qos_1 is not None
    assert qos_2 is not None
    if version == "5":
        assert re.search("not.authorized", qos_1, re.IGNORECASE)
        # Paho overlooks the refusal in a PUBREC, and reports only the answer to its PUBREL.
        cause = "identifier not found" if client == "paho" else "not.authorized"
        assert re.search(cause, qos_2, re.IGNORECASE)
    wait_for("three refusals", lambda: gateway.refusals("forbidden") == refused_before + 3)
    assert not [it.vehicle for it in gateway.records() if it.blob.endswith(blob)]
