"""`--jwks URL` while the issuer works: keys come and go, and fetches are bounded."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from steering.vehicles import Ports
from support import wait_for
from support.credentials import Credentials, Identity
from support.gateway import Serve
from support.mqtt import V5, Connection, Packets
from tracing.tools import metric
from tracing.ways import MQTT, WAYS, Sender

from .client import Client, jwks_error, ready, status_with
from .issuer import OFTEN, Issuer, hold, running_issuer
from .keys import Key


@pytest.mark.parametrize(
    "way", [pytest.param(it, marks=[pytest.mark.full] * (it != "http")) for it in WAYS]
)
def test_the_first_blob_with_a_new_key_is_accepted(serve: Serve, issuer: Issuer, way: str) -> None:
    gateway = ready(serve(MQTT, "--jwks", issuer.url))
    assert Sender(gateway, token=issuer.key.token()).send(way)
    assert issuer.requests == ["/keys"]
    assert Sender(gateway, token=issuer.add_key().token()).send(way)
    assert Sender(gateway, token=issuer.key.token()).send(way)
    assert len(issuer.requests) == 2
    assert gateway.status()["jwks_error"] is None
    assert metric(gateway, "pmgate_jwks_failed") == 0


def test_a_fleet_with_a_new_key_waits_for_one_fetch_and_holds_up_nobody(
    serve: Serve, issuer: Issuer
) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    issuer.behaviour, new = hold, issuer.add_key()
    with ThreadPoolExecutor(16) as fleet:
        statuses = fleet.map(lambda _: status_with(gateway, new.token()), range(16))
        wait_for("the fetch", lambda: len(issuer.requests) > 1)
        assert status_with(gateway, issuer.key.token()) == 202
        issuer.released.set()
        assert set(statuses) == {202}
    assert len(issuer.requests) == 2


@pytest.mark.full
def test_a_key_that_comes_during_a_fetch_is_accepted(serve: Serve, issuer: Issuer) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    issuer.behaviour = hold
    gateway.process.send_signal(signal.SIGHUP)
    wait_for("the fetch", lambda: len(issuer.requests) > 1)
    new = issuer.add_key()
    with ThreadPoolExecutor() as fleet:
        status = fleet.submit(status_with, gateway, new.token())
        wait_for("the post", lambda: status.done() or metric(gateway, "pmgate_connections"))
        issuer.released.set()
        assert status.result() == 202


def test_made_up_key_ids_cause_one_fetch_in_10_seconds(serve: Serve, issuer: Issuer) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    began = time.monotonic()
    with ThreadPoolExecutor(32) as flood:
        statuses = set(flood.map(lambda _: status_with(gateway, Key().token()), range(96)))
    assert 2 <= len(issuer.requests) <= 2 + (time.monotonic() - began) // 10
    assert statuses == {401}
    assert status_with(gateway, issuer.key.token()) == 202


@pytest.mark.full
def test_a_new_key_is_accepted_in_the_end_after_a_made_up_one(serve: Serve, issuer: Issuer) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    assert status_with(gateway, Key().token()) == 401
    with Client(gateway, issuer.add_key().token()) as client:
        wait_for("the new key", lambda: client.post().status == 202)
    assert len(issuer.requests) == 3


@pytest.mark.full
def test_a_bad_jwt_with_a_known_key_id_causes_no_fetch(serve: Serve, issuer: Issuer) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    for token in Key(issuer.key.id).token(), issuer.key.sign({"sub": "car", "exp": 1}), "a.b.c":
        assert status_with(gateway, token) == 401
    assert len(issuer.requests) == 1


def test_a_jwt_cannot_bring_its_own_key_or_url(serve: Serve, issuer: Issuer) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    with running_issuer() as other:
        token = other.key.sign({"sub": "car"}, jku=other.url, x5u=other.url, jwk=other.key.public())
        assert status_with(gateway, token) == 401
        assert other.requests == []
    assert set(issuer.requests) == {"/keys"}


def test_a_removed_key_stops_working_on_open_connections(serve: Serve, issuer: Issuer) -> None:
    old, new = issuer.key.token(), issuer.add_key().token()
    gateway = ready(serve(MQTT, "--jwks", issuer.url, faults=OFTEN))
    ports, packets = Ports.of(gateway), Packets(V5, "car", "v1/vehicles/car")
    with Client(gateway, old) as client, ports.connect(ports.mqtt_address) as link:
        idle = Connection(link, V5)
        assert idle.ask(packets.connect(password=old)).code == 0
        issuer.wait_for_requests(2)
        assert client.post().status == 202
        assert idle.is_alive()

        issuer.keys.remove(issuer.key)
        issuer.wait_for_requests(2)
        assert client.post().status == 401
        assert idle.until_closed() == []
    assert status_with(gateway, new) == 202


def test_sighup_fetches_a_key_that_has_kept_its_id(serve: Serve, issuer: Issuer) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    with Client(gateway, issuer.key.token()) as client:
        assert client.post().status == 202
        issuer.keys = [Key(issuer.key.id)]
        gateway.process.send_signal(signal.SIGHUP)
        wait_for("the old key to stop", lambda: client.post().status == 401)
    assert status_with(gateway, issuer.keys[0].token()) == 202


@pytest.mark.full
def test_an_unusable_key_beside_a_good_one_is_named_once(serve: Serve, issuer: Issuer) -> None:
    keys = json.dumps({"keys": [{"kty": "oct", "kid": "shared", "k": "AAAA"}, issuer.key.public()]})
    issuer.behaviour = lambda exchange: exchange.reply(200, keys)
    gateway = ready(serve("--jwks", issuer.url, faults=OFTEN))
    issuer.wait_for_requests(3)
    assert status_with(gateway, issuer.key.token()) == 202
    assert gateway.status()["jwks_error"] is None
    assert len(re.findall("WARN.*shared", gateway.output.read_text())) == 1


def test_https_needs_a_trusted_certificate(serve: Serve, credentials: Credentials) -> None:
    def trusting(identity: Identity) -> dict[str, str]:
        return {"SSL_CERT_FILE": str(identity.certificate)}

    with running_issuer(credentials.server) as issuer:
        gateway = serve("--jwks", issuer.url, env=trusting(credentials.self_signed_car))
        assert "certificate" in jwks_error(gateway)
        # The authorities of vehicles are not those of the issuer.
        gateway = serve("--jwks", issuer.url, *credentials.tls_flags)
        assert "certificate" in jwks_error(gateway)
        assert issuer.requests == []

        gateway = ready(serve("--jwks", issuer.url, env=trusting(credentials.authority)))
        assert status_with(gateway, issuer.key.token()) == 202

    with running_issuer(credentials.car) as misnamed:
        gateway = serve("--jwks", misnamed.url, env=trusting(credentials.authority))
        assert "certificate" in jwks_error(gateway)
        assert misnamed.requests == []
