"""What the access log and `pmgate vehicles` say of each refusal."""

import base64
import socket
import ssl
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import pytest

from store.commands import stop
from support import TIMEOUT
from support.credentials import Credentials
from support.gateway import Serve, running_gateway
from support.http import Request
from support.kafka import Broker
from support.tus import endpoint

from .access_log import AccessLog, Line, having
from .authority import Lapsed, serial
from .tools import Tools
from .ways import HOST, MQTT, WAYS, Sender

PAYLOAD, WRONG_TOKEN = b"the-vehicle-is-at-home", "a-token-that-was-withdrawn"
# The reason and the identity of each case. A certificate's serial follows its name.
CASES = {
    "nothing": ("credential_absent", None),
    "expired-certificate": ("credential_expired", 'certificate "CN=expired"'),
    "revoked-certificate": ("credential_revoked", 'certificate "CN=revoked"'),
    "self-signed-certificate": ("credential_invalid", 'certificate "CN=car"'),
    "certificate-of-another": ("forbidden", 'certificate "CN=car"'),
    "expired-jwt": ("credential_expired", 'JWT of "van"'),
    "jwt-with-a-wrong-signature": ("credential_invalid", 'JWT of "van"'),
    "jwt-of-another": ("forbidden", 'JWT of "van"'),
    "unknown-token": ("credential_invalid", "token"),
}


@dataclass(frozen=True)
class Aftermath:
    """Of a gateway that met each case by each way, as the vehicle `WAY-CASE`, and was stopped."""

    senders: dict[str, Sender]
    access_log: AccessLog
    refusals: list[Any]
    # All that the gateway and its commands have written.
    written: str

    def line(self, way: str, case: str) -> Line:
        refused = self.access_log.lines(event="refused")
        return dict(zip(product(WAYS, CASES), refused, strict=True))[way, case]


@pytest.fixture(scope="module")
def aftermath(
    tools: Tools,
    broker: Broker,
    credentials: Credentials,
    lapsed: Lapsed,
    tmp_path_factory: pytest.TempPathFactory,
) -> Aftermath:
    folder, topic = tmp_path_factory.mktemp("refusals"), broker.create_topic()
    log = AccessLog(folder / "access.log")
    flags = [log.flag, MQTT, *lapsed.flags, *credentials.token_flags]
    jwt, other = credentials.jwt("van"), credentials.jwt("bus")
    forged = f"{jwt.rpartition('.')[0]}.{other.rpartition('.')[2]}"
    with running_gateway(tools.binary, folder, broker, topic, *flags, faults="") as gateway:
        bare = Sender(gateway, authority=credentials.authority)
        senders = {
            "nothing": bare,
            "expired-certificate": replace(bare, identity=lapsed.expired),
            "revoked-certificate": replace(bare, identity=lapsed.revoked),
            "self-signed-certificate": replace(bare, identity=credentials.self_signed_car),
            "certificate-of-another": replace(bare, identity=credentials.car),
            "expired-jwt": replace(bare, token=credentials.jwt("van", lifetime=-60)),
            "jwt-with-a-wrong-signature": replace(bare, token=forged),
            "jwt-of-another": replace(bare, token=jwt),
            "unknown-token": replace(bare, token=WRONG_TOKEN),
        }
        for way in WAYS:
            for case, sender in senders.items():
                assert not replace(sender, vehicle=f"{way}-{case}").send(way, PAYLOAD), (way, case)
            for token in jwt, credentials.relay_token:
                assert replace(bare, vehicle="van", token=token).send(way, PAYLOAD)
        refusals = tools.vehicles(gateway)["refusals"]
        commands = [(name, *form) for name in ("vehicles", "find") for form in ([], ["--json"])]
        printed = "".join(tools.steer(gateway, *command).text for command in commands)
        stop(gateway)
    written = printed + log.path.read_text() + gateway.output.read_text()
    return Aftermath(senders, log, refusals, written)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", WAYS)
def test_a_refused_credential_is_reported_once_with_its_flaw_and_its_identity(
    aftermath: Aftermath, way: str, case: str
) -> None:
    (reason, identity), vehicle = CASES[case], f"{way}-{case}"
    line = aftermath.line(way, case)
    # A gRPC call has its vehicle in the message, which is not read without a valid credential.
    assert line.get("vehicle") == (None if way == "grpc" and reason != "forbidden" else vehicle)
    assert (line["event"], line["reason"], line["protocol"]) == ("refused", reason, WAYS[way])
    assert line["peer"].startswith(HOST)
    assert line["detail"]
    if certificate := aftermath.senders[case].identity:
        name, _, number = line["identity"].partition(", serial ")
        assert (name, int(number, 16)) == (identity, serial(certificate))
    else:
        assert line.get("identity") == identity

    fields = "vehicle", "stream", "protocol", "reason", "detail", "identity"
    assert having(aftermath.refusals, count=1, **{name: line.get(name) for name in fields})


def test_no_refusal_is_reported_besides_those(aftermath: Aftermath) -> None:
    count = len(CASES) * len(WAYS)
    assert len(aftermath.access_log.lines(event="refused")) == count
    assert sum(entry["count"] for entry in aftermath.refusals) == count


def test_nothing_shows_a_credential_or_a_payload(
    aftermath: Aftermath, credentials: Credentials
) -> None:
    tokens = [credentials.relay_token, *(it.token for it in aftermath.senders.values() if it.token)]
    secrets = [part for token in tokens for part in token.split(".")]
    secrets += [PAYLOAD.decode(), PAYLOAD.hex(), base64.b64encode(PAYLOAD).decode()]
    assert [it for it in secrets if it[:16] in aftermath.written] == []


@pytest.mark.parametrize("way", WAYS)
def test_a_refused_blob_is_logged_once_with_its_reason(
    serve: Serve, access_log: AccessLog, way: str
) -> None:
    gateway = serve(access_log.flag, MQTT, "--max-body=1000")
    assert not Sender(gateway, "lost", "nowhere").send(way)
    assert not Sender(gateway, "heavy").send(way, bytes(1001))
    assert Sender(gateway, "muddled").send(way, b"one", key="trip")
    assert not Sender(gateway, "muddled").send(way, b"another", key="trip")
    assert not Sender(gateway, "v" * 200).send(way)
    counted = gateway.status()["refused_requests"]
    stop(gateway)

    lines = access_log.lines(event="refused")
    assert [(it["vehicle"], it["stream"], it["reason"]) for it in lines] == [
        ("lost", "nowhere", "unknown_stream"),
        ("heavy", "telemetry", "too_large"),
        ("muddled", "telemetry", "key_reused"),
        ("v" * 128, "telemetry", "invalid"),
    ]
    assert lines[1]["bytes"] == 1001
    assert having(lines, protocol=WAYS[way]) == lines
    assert not any({"id", "identity"} & line.keys() for line in lines)
    assert counted == len(lines)


@pytest.mark.full
@pytest.mark.parametrize("way", ["http", "grpc", "mqtt"])
def test_a_spent_rate_and_a_full_log_are_logged_once(
    serve: Serve, access_log: AccessLog, way: str
) -> None:
    gateway = serve(access_log.flag, MQTT, "--vehicle-rate=1/min")
    assert [Sender(gateway, "hasty").send(way) for _ in range(2)] == [True, False]
    stop(gateway)
    gateway = serve(access_log.flag, MQTT, replacing=gateway)
    gateway.fill_log()
    assert not Sender(gateway, "late").send(way, bytes(100_000))
    access_log.wait_for(vehicle="late", reason="log_full")
    assert [it["reason"] for it in access_log.lines(vehicle="hasty", event="refused")] == [
        "over_rate"
    ]


def test_a_broken_link_and_a_misplaced_piece_are_logged_once(
    serve: Serve, access_log: AccessLog
) -> None:
    gateway = serve(access_log.flag)
    post = Request(gateway.address, "POST", "/v1/vehicles/posting", 5000, {})
    upload = endpoint(gateway.address, "resuming").create(5000)
    assert upload.patch(7, b"piece").status == 409
    for request in post, upload.start_patch(0, 5000):
        request.send(bytes(100))
        request.cut()
    stop(gateway)

    assert [(it["vehicle"], it["reason"]) for it in access_log.lines()] == [
        ("resuming", "wrong_offset"),
        ("posting", "broken_link"),
        ("resuming", "broken_link"),
    ]
    assert access_log.lines(vehicle="posting", bytes=5000)


def test_a_failed_handshake_is_logged_with_its_address_and_a_probe_is_not(
    serve: Serve, tools: Tools, credentials: Credentials, access_log: AccessLog
) -> None:
    gateway, peers = serve(access_log.flag, MQTT, *credentials.tls_flags), {}
    ports = {"http": int(gateway.address.split(":")[1]), "mqtt": gateway.mqtt_port}
    trusts_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for protocol, port in ports.items():
        socket.create_connection((HOST, port), TIMEOUT).close()
        with socket.create_connection((HOST, port), TIMEOUT) as link:
            peers[protocol] = f"{HOST}:{link.getsockname()[1]}"
            with pytest.raises(ssl.SSLCertVerificationError):
                trusts_nobody.wrap_socket(link, server_hostname=HOST)
        line = access_log.wait_for(reason="handshake", protocol=protocol, peer=peers[protocol])
        assert "vehicle" not in line
        assert "UnknownCA" in line["detail"]

    entries = having(tools.vehicles(gateway)["refusals"], reason="handshake", vehicle=None)
    assert sum(entry["count"] for entry in entries) == len(ports)
    stop(gateway)
    assert len(access_log.lines()) == len(ports)
