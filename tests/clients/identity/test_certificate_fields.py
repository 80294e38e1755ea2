"""`--tls-identity`: a certificate stands for what the named fields give, and nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pytest

from support import wait_for
from support.credentials import Credentials, Identity
from support.gateway import Serve
from tracing.ways import MQTT, WAYS, Sender

from .certificates import Authority, Name, cn, directory, dns, email, serial_number, unit, uri
from .client import Client
from .conftest import Shared

Connect = Callable[[Sequence[str], Identity], Client]
VIN = "uri=urn:vin:{vehicle}"
PATTERNS = ["cn=car-{vehicle}", "dns={vehicle}.fleet.example", VIN, "serial-number=VIN:{vehicle}:1"]
IN_EVERY_FIELD: list[Name] = [
    *(cn("car-A"), dns("B.fleet.example"), uri("urn:vin:C"), serial_number("VIN:D:1")),
    *(unit("E"), email("F@fleet.example")),
]
CANDIDATES = {"car-A", "B.fleet.example", "urn:vin:C", "VIN:D:1", "F@fleet.example", *"ABCDEF"}


@pytest.fixture
def connect(shared: Shared, credentials: Credentials) -> Connect:
    def connect(rules: Sequence[str], identity: Identity) -> Client:
        gateway = shared(*credentials.tls_flags, *(f"--tls-identity={it}" for it in rules))
        return Client(gateway, authority=credentials.authority, identity=identity)

    return connect


@pytest.mark.parametrize(
    ("rules", "own"),
    [
        ([], {"car-A", "B.fleet.example"}),
        (["cn"], {"car-A"}),
        (["dns"], {"B.fleet.example"}),
        (["uri"], {"urn:vin:C"}),
        (["serial-number"], {"VIN:D:1"}),
        *(([rule], {vehicle}) for rule, vehicle in zip(PATTERNS, "ABCD", strict=True)),
        (PATTERNS, set("ABCD")),
        (["cn", "cn=car-{vehicle}"], {"car-A", "A"}),
    ],
    ids=lambda it: " ".join(it) or "default" if isinstance(it, list) else "",
)
def test_only_the_named_fields_count(
    connect: Connect, authority: Authority, rules: list[str], own: set[str]
) -> None:
    with connect(rules, authority.issue(IN_EVERY_FIELD)) as client:
        client.expect(own, CANDIDATES - own)


# The rules, the certificate's names, the vehicles that it stands for, and some that it does not.
Case = tuple[list[str], list[Name], list[str], list[str]]
SERIAL, OVERLAP = ["serial-number"], ["cn=ab{vehicle}ba"]
CASES: dict[str, Case] = {
    "an empty subject": ([VIN], [uri("urn:vin:A")], ["A"], ["B"]),
    "several values": (
        [VIN],
        [uri(it) for it in ("urn:vin:A", "x:B", "urn:vin:C")],
        [*"AC"],
        ["B"],
    ),
    "two attributes": (SERIAL, [serial_number("A"), serial_number("B")], [*"AB"], ["AB", "A,B"]),
    "UTF-8": (SERIAL, [serial_number("Zoë", "UTF8String")], ["Zoë"], ["Zoe", "Zoe\u0308"]),
    "a BMP string": (SERIAL, [serial_number("Zoë", "BMPString")], ["Zoë"], ["Zo"]),
    "the common name in place of a URI": ([VIN], [cn("urn:vin:A"), cn("A")], [], ["A"]),
    "other kinds of name": ([VIN], [dns("urn:vin:A"), email("urn:vin:A")], [], ["A"]),
    "the pattern of another field": (PATTERNS, [cn("urn:vin:A"), uri("car-A")], [], ["A"]),
    "text before": ([VIN], [uri("x:urn:vin:A"), uri(" urn:vin:A")], [], ["A"]),
    "text after": (PATTERNS, [dns("A.fleet.example.org"), dns("A.fleet.example.")], [], ["A"]),
    "a query": ([VIN], [uri("urn:vin:A?B#C")], ["A?B#C"], [*"ABC"]),
    "dot segments": ([VIN], [uri("urn:vin:A/../B")], ["A/../B"], [*"AB"]),
    "the prefix twice": ([VIN], [uri("urn:vin:urn:vin:A")], ["urn:vin:A"], ["A"]),
    "the suffix twice": (PATTERNS, [serial_number("VIN:A:1:1")], ["A:1"], ["A"]),
    "prefix and suffix overlap": (OVERLAP, [cn("aba")], [], ["a", "b", "aba"]),
    "prefix and suffix adjoin": (OVERLAP, [cn("abba")], [], ["a", "b", "abba", "{vehicle}"]),
    "an empty middle": ([VIN], [uri("urn:vin:")], [], ["A", "urn:vin:"]),
    "letter case in the prefix": ([VIN], [uri("URN:VIN:A")], [], ["A", "a"]),
    "letter case in the suffix": (PATTERNS, [dns("A.FLEET.example")], [], ["A", "a"]),
    "letter case in the vehicle": (PATTERNS, [dns("Ab.fleet.example")], ["Ab"], ["ab", "AB"]),
    "a dot in the pattern": (PATTERNS, [dns("A-fleet-example")], [], ["A"]),
    "spaces": (PATTERNS, [cn("car- A "), cn("car-B ")], [" A ", "B "], [*"AB"]),
    "percent-encoding in the vehicle": ([VIN], [uri("urn:vin:%41")], ["%41"], ["A"]),
    "percent-encoding in the prefix": ([VIN], [uri("urn%3Avin%3AA")], [], ["A"]),
    "NUL in a URI": ([VIN], [uri("urn:vin:A\0B")], [], ["A", "B", "AB"]),
    "NUL after the suffix": (PATTERNS, [dns("A.fleet.example\0.org")], [], ["A"]),
    "NUL in an attribute": (SERIAL, [serial_number("A\0", "UTF8String")], [], ["A"]),
    "a second line": (PATTERNS, [cn("x\ncar-A"), cn("car-B\n")], [], [*"AB"]),
    "a wildcard": (PATTERNS, [dns("*.fleet.example"), cn("car-.*")], [], ["A", "A.fleet.example"]),
    "a wildcard by default": ([], [dns("*.fleet.example"), cn("*")], [], ["A", "A.fleet.example"]),
    "the placeholder": ([VIN], [uri("urn:vin:{vehicle}")], ["{vehicle}"], ["A"]),
    "an attribute in the common name's text": (
        SERIAL,
        [cn("B,serialNumber=A"), cn("B/serialNumber=A"), cn("B+2.5.4.5=A"), serial_number("C")],
        ["C"],
        [*"AB"],
    ),
    "an attribute's encoding in the common name": (
        SERIAL,
        [cn("1\x0a0\x08\x06\x03U\x04\x05\x13\x01A")],
        [],
        ["A"],
    ),
    "a directory name": (PATTERNS, [cn("x"), directory(cn("car-A"))], [], ["A"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_value_counts_whole_and_as_it_stands(
    connect: Connect, authority: Authority, case: str
) -> None:
    rules, names, own, foreign = CASES[case]
    with connect(rules, authority.issue(names)) as client:
        client.expect(own, foreign)


def test_the_serial_of_the_certificate_is_not_the_attribute(
    connect: Connect, authority: Authority
) -> None:
    spellings = ["16706", "4142", "41:42", "0x4142", "AB"]
    with connect(SERIAL, authority.issue([cn("x"), serial_number("7")], 0x4142)) as client:
        client.expect(["7"], spellings)
    with connect(SERIAL, authority.issue([cn("x")], 0x4142)) as client:
        client.expect([], spellings)


def test_a_certificate_with_no_name_at_all_gets_401(connect: Connect, authority: Authority) -> None:
    with connect([VIN], authority.issue([unit("A"), serial_number("A")])) as client:
        client.refusal("A", 401)


def test_the_issuers_names_do_not_count(connect: Connect, authority: Authority) -> None:
    intermediate = replace(authority, own=authority.issue(IN_EVERY_FIELD, is_authority=True))
    identity = intermediate.issue([cn("car-own")], issuers_names=[uri("urn:vin:C")])
    with connect(PATTERNS, identity) as client:
        client.expect(["own"], CANDIDATES)


def test_a_matching_name_does_not_make_up_for_an_unknown_authority(
    connect: Connect, authority: Authority, credentials: Credentials
) -> None:
    stranger = replace(authority, own=credentials.self_signed_car)
    with connect([VIN], stranger.issue([uri("urn:vin:A")])) as client:
        client.refusal("A", 401)


def test_a_403_says_whom_the_certificate_stands_for(connect: Connect, authority: Authority) -> None:
    with connect([VIN], authority.issue([cn("modem"), uri("urn:vin:WVW123")])) as client:
        assert "WVW123" in client.refusal("other", 403)


def test_a_403_shows_the_values_that_gave_no_vehicle(
    connect: Connect, authority: Authority
) -> None:
    with connect([VIN], authority.issue([uri("urn:VIN:one"), uri("spiffe://two")])) as client:
        detail = client.refusal("one", 403)
    assert "urn:VIN:one" in detail
    assert "spiffe://two" in detail


@pytest.mark.parametrize("prefix", ["car-", "unmatched-"])
def test_a_name_stays_text_in_the_403_and_in_the_log(
    serve: Serve, credentials: Credentials, authority: Authority, prefix: str
) -> None:
    gateway = serve(*credentials.tls_flags, "--tls-identity=cn=car-{vehicle}")
    identity = authority.issue([cn(f'{prefix}"}}\x1b[2J\r\nforged: line')])
    with Client(gateway, authority=credentials.authority, identity=identity) as client:
        answer = client.post()
    assert answer.status == 403
    assert "forged" in answer.json()["detail"]
    assert "forged" not in answer.headers
    wait_for("the warning", lambda: "forged" in gateway.output.read_text())
    log = gateway.output.read_text()
    assert "\x1b" not in log
    assert "\nforged" not in log


def test_a_403_is_short_whatever_the_certificate_holds(
    connect: Connect, authority: Authority
) -> None:
    for prefix in "urn:vin:", "urn:other:":
        names = [uri(f"{prefix}{count:0100}") for count in range(100)] + [uri(prefix + "x" * 9000)]
        with connect([VIN], authority.issue(names)) as client:
            assert len(client.refusal("A", 403)) < 4096


def test_every_way_in_follows_the_rules(
    serve: Serve, credentials: Credentials, authority: Authority
) -> None:
    gateway = serve(MQTT, *credentials.tls_flags, "--tls-identity", VIN, "--tls-identity", *SERIAL)
    identity = authority.issue([cn("modem"), serial_number("A"), uri("urn:vin:B")])
    nameless = authority.issue([cn("A")])
    for way in WAYS:
        sender = Sender(gateway, authority=credentials.authority, identity=identity)
        tried = "A", "B", "modem", "urn:vin:B"
        assert [it for it in tried if replace(sender, vehicle=it).send(way)] == ["A", "B"], way
        assert not replace(sender, vehicle="A", identity=nameless).send(way), way
    assert [it.vehicle for it in gateway.records()] == ["A", "B"] * len(WAYS)
