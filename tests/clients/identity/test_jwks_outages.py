"""`--jwks URL` while the issuer is away or gives bad answers."""

import json
import re
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from store.commands import kill, stop
from support import wait_for
from support.credentials import Credentials
from support.gateway import Gateway, Serve
from support.http import ask
from tracing.tools import metric
from tracing.ways import MQTT, WAYS, Sender

from .client import Client, jwks_error, readiness, ready, status_with
from .issuer import OFTEN, Behaviour, Exchange, Issuer, hang_up, hold, publish
from .keys import Key, key_set

# Some bad answers have this key, which must not come into force.
UNWANTED = Key()
KEYS = key_set(UNWANTED)


def answer(status: int, body: str, **headers: str) -> Behaviour:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda exchange: exchange.reply(status, body, named)


def redirect(exchange: Exchange) -> None:
    is_first = exchange.path == "/keys"
    (answer(302, "", Location="/moved") if is_first else answer(200, KEYS))(exchange)


def without_end(piece: bytes, pause: float) -> Behaviour:
    def behaviour(exchange: Exchange) -> None:
        exchange.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{KEYS}".encode())
        while not exchange.server.released.wait(pause):
            exchange.wfile.write(piece)

    return behaviour


# The behaviour, and a word that the error has for it.
BAD_ANSWERS: dict[str, tuple[Behaviour, str]] = {
    "none": (hang_up, ""),
    "HTML": (answer(200, "<html>\x1b[2J\nSign in</html>", Content_Type="text/html"), ""),
    "an empty body": (answer(200, ""), ""),
    "an empty set": (answer(200, key_set()), "key"),
    "no usable key": (answer(200, json.dumps({"keys": [{"kty": "oct", "k": "AAAA"}]})), "key"),
    "many long ids": (answer(200, json.dumps({"keys": [{"kid": "k" * 1000}] * 100})), "key"),
    "the discovery document": (answer(200, json.dumps({"jwks_uri": "/moved"})), ""),
    "500": (answer(500, KEYS), "500"),
    "404": (answer(404, KEYS), "404"),
    "a redirect": (redirect, "302"),
    "cut off": (answer(200, KEYS, Content_Length=str(len(KEYS) + 1)), ""),
    "over 1 MiB": (answer(200, KEYS.ljust((1 << 20) + 1)), ""),
    "endless": (without_end(b" " * 65536, 0), ""),
}
SLOW_ANSWERS = {"silence": hold, "a trickle": without_end(b" ", 0.5)}


def kept(gateway: Gateway) -> Path:
    path = gateway.state_dir / "jwks.json"
    wait_for("the kept set", path.exists)
    return path


def expect_failure_and_recovery(gateway: Gateway, issuer: Issuer, behaviour: Behaviour) -> str:
    before = kept(gateway).read_bytes()
    issuer.behaviour = behaviour
    error = jwks_error(gateway)
    assert issuer.url in error
    assert error.isprintable()
    assert len(error) < 4000
    assert "jwks_error" in gateway.status()["error_times"]
    assert metric(gateway, "pmgate_jwks_failed") == 1
    assert readiness(gateway) == 200
    assert status_with(gateway, issuer.key.token()) == 202
    assert status_with(gateway, UNWANTED.token()) == 503
    assert kept(gateway).read_bytes() == before

    issuer.behaviour = publish
    wait_for("the error to go", lambda: gateway.status()["jwks_error"] is None)
    assert "jwks_error" not in gateway.status()["error_times"]
    assert metric(gateway, "pmgate_jwks_failed") == 0
    assert status_with(gateway, UNWANTED.token()) == 401
    return error


def test_a_bad_answer_leaves_the_set_in_force_and_shows(serve: Serve, issuer: Issuer) -> None:
    gateway = ready(serve("--jwks", issuer.url, faults="jwks-interval=return(30)"))
    for name, (behaviour, word) in BAD_ANSWERS.items():
        print("The answer:", name)
        error = expect_failure_and_recovery(gateway, issuer, behaviour)
        assert word in error.replace(issuer.url, "")
    assert set(issuer.requests) == {"/keys"}


@pytest.mark.full
@pytest.mark.parametrize("name", SLOW_ANSWERS)
def test_an_answer_that_never_ends_is_given_up(serve: Serve, issuer: Issuer, name: str) -> None:
    gateway = ready(serve("--jwks", issuer.url, faults=OFTEN))
    expect_failure_and_recovery(gateway, issuer, SLOW_ANSWERS[name])


@pytest.mark.full
def test_a_set_of_almost_1_mib_is_taken(serve: Serve, issuer: Issuer) -> None:
    issuer.behaviour = answer(200, key_set(issuer.key).ljust((1 << 20) - 1))
    assert status_with(ready(serve("--jwks", issuer.url)), issuer.key.token()) == 202


@pytest.mark.parametrize("behaviour", [hang_up, pytest.param(hold, marks=pytest.mark.full)])
def test_a_start_without_the_issuer_uses_the_last_good_set(
    serve: Serve, issuer: Issuer, behaviour: Behaviour
) -> None:
    gateway = ready(serve("--jwks", issuer.url))
    issuer.keys = [new := Key()]
    assert status_with(gateway, new.token()) == 202
    wait_for("the new set to be kept", lambda: new.id in kept(gateway).read_text())

    issuer.behaviour = behaviour
    gateway = serve("--jwks", issuer.url, replacing=gateway)
    assert status_with(gateway, new.token()) == 202
    assert readiness(gateway) == 200
    if behaviour is hang_up:
        assert issuer.url in jwks_error(gateway)
        assert status_with(gateway, issuer.key.token()) == 503
    stop(gateway)


@pytest.mark.full
def test_a_start_drops_a_kept_key_that_the_issuer_has_removed(serve: Serve, issuer: Issuer) -> None:
    gateway = serve("--jwks", issuer.url)
    kept(gateway)
    issuer.keys = [Key()]
    gateway = serve("--jwks", issuer.url, replacing=gateway)
    wait_for("the old key to stop", lambda: status_with(gateway, issuer.key.token()) == 401)


def test_a_first_start_without_the_issuer_asks_vehicles_to_come_back(
    serve: Serve, issuer: Issuer
) -> None:
    issuer.behaviour, token = hang_up, issuer.key.token()
    gateway = serve(MQTT, "--jwks", issuer.url, faults=OFTEN)
    assert issuer.url in jwks_error(gateway)
    assert (readiness(gateway), ask(gateway.admin, "GET", "/healthz").status) == (503, 200)
    assert metric(gateway, "pmgate_ready") == 0
    assert status_with(gateway, "") == 401
    assert not any(Sender(gateway, token=token).send(way) for way in WAYS)
    wait_for("the refusals", lambda: gateway.refusals("no_keys") == len(WAYS))

    with Client(gateway, token) as client:
        refusal = client.post()
        assert refusal.status == 503
        assert "retry-after" in refusal.headers
        issuer.behaviour = publish
        ready(gateway)
        assert client.post().status == 202
    assert gateway.status()["jwks_error"] is None


@pytest.mark.full
def test_with_no_keys_the_other_kinds_of_credential_work(
    serve: Serve, credentials: Credentials, tmp_path: Path
) -> None:
    (tmp_path / "tokens").write_text("relay\n")
    jwt, tls = Key().token(), credentials.authority
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        jwks = f"--jwks=http://127.0.0.1:{closed.getsockname()[1]}/keys"

        gateway = serve(jwks, "--tokens", tmp_path / "tokens")
        assert "refused" in jwks_error(gateway)
        assert readiness(gateway) == 200
        assert [status_with(gateway, it) for it in ("relay", "wrong", jwt)] == [202, 401, 503]
        kill(gateway)

        gateway = serve(jwks, *credentials.tls_flags)
        assert readiness(gateway) == 200
        with Client(gateway, jwt, tls, credentials.car) as client:
            assert client.statuses(["car", "other"]) == {"car": 202, "other": 503}
        kill(gateway)


@pytest.mark.full
def test_a_failed_fetch_is_tried_again_with_no_vehicle_asking(serve: Serve, issuer: Issuer) -> None:
    issuer.behaviour = hang_up
    gateway = serve("--jwks", issuer.url)
    jwks_error(gateway)
    issuer.behaviour = publish
    ready(gateway)


@pytest.mark.full
def test_vehicles_do_not_load_an_issuer_that_fails(serve: Serve, issuer: Issuer) -> None:
    issuer.behaviour, began = answer(500, ""), time.monotonic()
    gateway = serve("--jwks", issuer.url)
    with ThreadPoolExecutor(32) as fleet:
        assert set(fleet.map(lambda _: status_with(gateway, Key().token()), range(32))) == {503}
    assert len(issuer.requests) <= 2 + (time.monotonic() - began)


DAMAGE: dict[str, Callable[[bytes], bytes]] = {
    "empty": lambda _: b"",
    "cut off": lambda content: content[: len(content) // 2],
    "not text": lambda content: b"\xff" * len(content),
    "a set with no URL": lambda _: KEYS.encode(),
}


@pytest.mark.parametrize(
    "damage", [pytest.param(it, marks=[pytest.mark.full] * (it != "cut off")) for it in DAMAGE]
)
def test_a_damaged_kept_set_is_not_used_and_is_replaced(
    serve: Serve, issuer: Issuer, damage: str
) -> None:
    gateway = serve("--jwks", issuer.url)
    file = kept(gateway)
    kill(gateway)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))

    issuer.behaviour = hang_up
    gateway = serve("--jwks", issuer.url, faults=OFTEN, replacing=gateway)
    assert [status_with(gateway, it.token()) for it in (issuer.key, UNWANTED)] == [503, 503]
    assert re.search(r"WARN.*jwks\.json", gateway.output.read_text())
    issuer.behaviour = publish
    assert status_with(ready(gateway), issuer.key.token()) == 202
    wait_for("a valid file", lambda: issuer.key.id.encode() in file.read_bytes())


@pytest.mark.parametrize(
    "change", [pytest.param("/realm", marks=pytest.mark.full), "?tenant=other"]
)
def test_a_set_that_was_kept_for_another_url_is_not_used(
    serve: Serve, issuer: Issuer, change: str
) -> None:
    gateway = serve("--jwks", issuer.url)
    kept(gateway)
    issuer.behaviour = hang_up
    gateway = serve("--jwks", issuer.url + change, replacing=gateway)
    assert status_with(gateway, issuer.key.token()) == 503
    assert readiness(gateway) == 503


@pytest.mark.full
def test_a_set_that_cannot_be_kept_is_used_all_the_same(serve: Serve, issuer: Issuer) -> None:
    gateway = serve("--jwks", issuer.url)
    kept(gateway).unlink()
    (gateway.state_dir / "jwks.json").mkdir()
    assert status_with(gateway, issuer.add_key().token()) == 202
    wait_for("a warning", lambda: re.search(r"WARN.*jwks\.json", gateway.output.read_text()))
