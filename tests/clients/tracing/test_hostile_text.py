"""A client's text stays text, wherever an operator reads it."""

import json

from store.commands import stop
from support.credentials import Credentials
from support.gateway import Serve
from support.http import ask

from .access_log import AccessLog, having
from .tools import Tools, wait_for_delivery
from .ways import MQTT, WAYS, Sender

# No vehicle's id may have these: ESC, BEL, backspace, CR, LF, DEL, and C1's CSI and NEL.
CONTROLS = "\x1b\x07\x08\r\n\x7f\x9b\x85"
# An id may have these, which turn the direction of text or end a line.
FORMATS = "\u202a\u202e\u2066\u2069\u200f\u061c\u2028\u2029"
VALID = f'car{FORMATS}","event":"forged\\ Köln'
INVALID = f'car\x1b[2J{CONTROLS}{{"event":"forged"}}'


def expect_plain(text: str) -> None:
    assert not set(text) & set(CONTROLS + FORMATS) - {"\n"}, ascii(text)
    assert not any(row.startswith('{"event"') for row in text.splitlines()), ascii(text)


def test_hostile_names_are_escaped_everywhere_and_json_gives_them_back(
    serve: Serve, tools: Tools, credentials: Credentials, access_log: AccessLog
) -> None:
    gateway = serve(access_log.flag, MQTT, *credentials.token_flags)
    relay, jwt = credentials.relay_token, credentials.jwt(INVALID + FORMATS)
    for way in WAYS:
        assert Sender(gateway, VALID, token=relay).send(way)
        assert not Sender(gateway, INVALID, token=relay).send(way)
        assert not Sender(gateway, "car", INVALID + FORMATS, token=relay).send(way)
        assert not Sender(gateway, "van", token=jwt).send(way)
        assert not Sender(gateway, VALID).send(way)
    assert ask(gateway.address, "POST", "/v1/vehicles/%FF%9B%1B", b"not UTF-8").status >= 400
    wait_for_delivery(gateway)

    for command, route in ("vehicles", "/v1/vehicles"), ("find", "/v1/blobs"):
        text = tools.steer(gateway, command).text
        assert "Köln" in text
        expect_plain(text)
        expect_plain(tools.steer(gateway, command, "--json").text)
        expect_plain(ask(gateway.admin, "GET", route).body.decode())
    found = tools.find(gateway, "--vehicle", VALID)["blobs"]
    assert [blob["vehicle"] for blob in found] == [VALID] * len(WAYS)
    vehicles = tools.vehicles(gateway)
    assert vehicles["heaviest"][0]["vehicle"] == VALID
    assert having(vehicles["refusals"], vehicle=INVALID)
    stop(gateway)

    expect_plain(gateway.output.read_bytes().decode())
    expect_plain(raw := access_log.path.read_bytes().decode())
    events = {json.loads(row)["event"] for row in raw.splitlines()}
    assert events == {"accepted", "delivered", "refused"}
    assert len(access_log.lines(vehicle=VALID, event="delivered")) == len(WAYS)
    assert access_log.lines(vehicle=VALID, event="refused", protocol="mqtt")
    assert access_log.lines(vehicle=INVALID, protocol="grpc", reason="invalid")
    assert access_log.lines(stream=INVALID + FORMATS, protocol="grpc")
