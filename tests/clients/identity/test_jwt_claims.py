"""`--jwt-claim`: a JWT stands for what the named claims give, and nothing else."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from support import wait_for
from support.gateway import Serve
from tracing.ways import MQTT, WAYS, Sender

from .client import Client
from .conftest import Shared
from .keys import Key, key_set

Claims = Mapping[str, object]
Connect = Callable[[Sequence[str], Claims], Client]
KEY = Key()
NAMESPACED = "https://fleet.example/claims/v1.0/vin"
VIN, PATTERN, SEVERAL = (
    ["vin"],
    ["sub=car:{vehicle}@fleet"],
    [NAMESPACED, "car.vin", "vin=={vehicle}"],
)


@pytest.fixture(scope="module")
def jwks(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("keys") / "jwks.json"
    path.write_text(key_set(KEY))
    return path


@pytest.fixture
def connect(shared: Shared, jwks: Path) -> Connect:
    def connect(rules: Sequence[str], claims: Claims) -> Client:
        gateway = shared("--jwks", jwks, *(f"--jwt-claim={it}" for it in rules))
        return Client(gateway, KEY.sign(claims))

    return connect


# The rules, the claims, the vehicles that they stand for, and some that they do not.
CASES: dict[str, tuple[list[str], Claims, list[str], list[str]]] = {
    "the default": ([], {"sub": "A", "vin": "B"}, ["A"], ["B"]),
    "another claim replaces sub": (VIN, {"sub": "A", "vin": "B"}, ["B"], ["A"]),
    "no sub": (VIN, {"vin": "B"}, ["B"], ["A"]),
    "a sub that is a number": (VIN, {"sub": 7, "vin": "B"}, ["B"], ["7"]),
    "an array": (VIN, {"vin": ["A", "B"]}, ["A", "B"], ["A,B", "C"]),
    "a mixed array": (VIN, {"vin": [7, None, ["A"], {"vin": "B"}, "C"]}, ["C"], [*"7AB", "null"]),
    "a string is no list": (VIN, {"vin": "A B,C"}, ["A B,C"], [*"ABC"]),
    "a namespaced name": (SEVERAL, {NAMESPACED: "A", "sub": "B"}, ["A"], ["B"]),
    "a dot is no path": (SEVERAL, {"car.vin": "A", "car": {"vin": "B"}}, ["A"], ["B"]),
    "several claims": (SEVERAL, {NAMESPACED: "A", "car.vin": ["B"], "vin": "=C"}, [*"ABC"], ["=C"]),
    "a pattern": (PATTERN, {"sub": "car:A@fleet"}, ["A"], ["car:A@fleet", "a"]),
    "the pattern of another claim": (SEVERAL, {"car.vin": "=A", "vin": "B"}, ["=A"], [*"AB"]),
    "text before": (PATTERN, {"sub": "sidecar:A@fleet"}, [], ["A"]),
    "text after": (PATTERN, {"sub": "car:A@fleet.org"}, [], ["A"]),
    "a line feed after": (PATTERN, {"sub": "car:A@fleet\n"}, [], ["A"]),
    "two in one": (PATTERN, {"sub": "car:A@fleet car:B@fleet"}, ["A@fleet car:B"], [*"AB"]),
    "letter case": (PATTERN, {"sub": "CAR:A@fleet"}, [], ["A"]),
    "percent-encoding": (PATTERN, {"sub": "car:%41@fleet"}, ["%41"], ["A"]),
    "NUL": (PATTERN, {"sub": "car:A\0@fleet"}, [], ["A"]),
    "a wildcard": (VIN, {"vin": ["*", "A*", ".*"]}, [], ["A", "AB"]),
    "an empty middle": (PATTERN, {"sub": "car:@fleet"}, [], ["A", "car:@fleet"]),
    "prefix and suffix overlap": (["sub=äb{vehicle}bä"], {"sub": "äbä"}, [], ["b", "ä", "äbä"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_claim_counts_whole_and_as_it_stands(connect: Connect, case: str) -> None:
    rules, claims, own, foreign = CASES[case]
    with connect(rules, claims) as client:
        client.expect(own, foreign)


@pytest.mark.parametrize(
    "claims", [{"sub": "A"}, {"VIN": "A"}, {"vin ": "A"}, {"car": {"vin": "A"}}], ids=str
)
def test_a_jwt_without_the_claim_gets_a_401_that_names_it(connect: Connect, claims: Claims) -> None:
    with connect(VIN, claims) as client:
        assert "vin" in client.refusal("A", 401)


@pytest.mark.parametrize("value", [7, 7.0, True, None, {"7": "7"}, [], [7], [["7"]], ""], ids=repr)
def test_a_claim_with_no_text_stands_for_nobody(connect: Connect, value: object) -> None:
    with connect(VIN, {"sub": "7", "vin": value}) as client:
        assert set(client.statuses(["7", "7.0", "true", "null", "[]"]).values()) <= {401, 403}


def test_a_claim_in_the_head_does_not_count(shared: Shared, jwks: Path) -> None:
    token = KEY.sign({"vin": "A"}, vin="B")
    with Client(shared("--jwks", jwks, "--jwt-claim=vin"), token) as client:
        client.expect(["A"], ["B"])


@pytest.mark.parametrize(
    "claims", [{"exp": 1}, {"exp": None}, {"nbf": 1 << 40}, {"aud": "other"}], ids=str
)
def test_the_other_checks_hold_with_another_claim(connect: Connect, claims: Claims) -> None:
    with connect(VIN, {"vin": "A", **claims}) as client:
        client.refusal("A", 401)


def test_a_403_says_whom_the_jwt_stands_for_or_what_did_not_match(connect: Connect) -> None:
    with connect(PATTERN, {"sub": "car:WVW123@fleet"}) as client:
        assert "WVW123" in client.refusal("A", 403)
    with connect(PATTERN, {"sub": "van:WVW123@fleet", "private": "unrelated"}) as client:
        detail = client.refusal("A", 403)
    assert "van:WVW123@fleet" in detail
    assert "unrelated" not in detail


def test_a_claim_stays_short_text_in_the_403_and_in_the_log(serve: Serve, jwks: Path) -> None:
    gateway = serve("--jwks", jwks, "--jwt-claim=vin=car-{vehicle}")
    token = KEY.sign({"vin": ['"}\x1b[2J\r\nforged: line', "x" * 9000, *map(str, range(1000))]})
    with Client(gateway, token) as client:
        detail = client.refusal("A", 403)
    assert "forged" in detail
    assert len(detail) < 4096
    wait_for("the warning", lambda: "forged" in gateway.output.read_text())
    log = gateway.output.read_text()
    assert [it for it in ("\x1b", "\nforged", token.split(".")[2]) if it in log] == []


def test_every_way_in_follows_the_rules(serve: Serve, jwks: Path) -> None:
    gateway = serve(MQTT, "--jwks", jwks, "--jwt-claim", NAMESPACED + "=vin:{vehicle}")
    sender = Sender(gateway, token=KEY.sign({"sub": "C", NAMESPACED: ["vin:A", "vin:B", "D"]}))
    unmatched = replace(sender, vehicle="A", token=KEY.sign({"sub": "A", NAMESPACED: "A"}))
    for way in WAYS:
        assert [it for it in "ABCD" if replace(sender, vehicle=it).send(way)] == ["A", "B"], way
        assert not unmatched.send(way), way
    assert [it.vehicle for it in gateway.records()] == ["A", "B"] * len(WAYS)
