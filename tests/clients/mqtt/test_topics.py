"""`--mqtt-topic`."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from support import ROOT
from support.mqtt import PUBACK, V5, Packet

from .cases import holds, in_5, in_both, table
from .rig import Car

PATTERNS = [
    "fleet/+/{vehicle}/can/#=can",
    "fleet/+/{vehicle}/{stream}",
    "status",
    "by-id/{stream}",
    "first/{vehicle}=can",
    "first/{vehicle}",
    "$aws/{vehicle}",
    "+/wild/{vehicle}",
    "{vehicle}/leads",
    "Café/{vehicle}",
]
FLAGS = [f"--mqtt-topic={pattern}" for pattern in PATTERNS]
DOLLAR, EXACT = ("4.7.2-1", "4.7.2-1"), ("4.7.3-4", "4.7.3-4")


def expect_no_match(car: Car, topic: str) -> None:
    answers = car.join().until_closed(car.publish(topic=topic), car.disconnect())
    assert answers == ([Packet(PUBACK, 1, 0x90)] if car.version == V5 else [])


@table(
    "topic stream",
    ("hash for none", None, "", "fleet/eu/{}/can", "can"),
    ("hash for many", "", "", "fleet/eu/{}/can/a//b", "can"),
    ("named stream", None, "", "fleet/eu/{}/telemetry", "telemetry"),
    ("plus for an empty level", None, "", "fleet//{}/telemetry", "telemetry"),
    ("the client id", "", "", "status", "telemetry"),
    ("the client id and a stream", None, "", "by-id/can", "can"),
    ("first of two", None, "", "first/{}", "can"),
    ("dollar", None, "", "$aws/{}", "telemetry"),
    ("leading plus", None, "", "a$/wild/{}", "telemetry"),
    ("leading vehicle", None, "", "{}/leads", "telemetry"),
    ("accent", None, "", "Café/{}", "telemetry"),
)
def test_a_pattern_gives_the_vehicle_and_the_stream(car: Car, topic: str, stream: str) -> None:
    car.share(*FLAGS)
    client_id = "another-client-id" if "{}" in topic else car.name
    car.store(car.join(client_id), topic=topic.format(car.name))
    [record] = car.records()
    assert (record.vehicle, record.headers["pmgate-stream"]) == (car.name, stream)
    assert record.headers["mqtt-topic"] == topic.format(car.name)


@table(
    "topic",
    ("a replaced default", "", "", "v1/vehicles/car"),
    ("plus for two levels", None, "", "fleet/eu/north/car/telemetry"),
    ("plus for none", None, "", "fleet/car/telemetry"),
    ("empty vehicle", None, "", "fleet/eu//telemetry"),
    ("empty stream", None, "", "by-id/"),
    ("unknown stream", None, "", "by-id/video"),
    ("dollar and plus", *DOLLAR, "$SYS/wild/car"),
    ("dollar and vehicle", *DOLLAR, "$SYS/leads"),
    ("letter case", *EXACT, "Status"),
    ("trailing slash", *EXACT, "status/"),
    ("leading slash", *EXACT, "/status"),
    ("decomposed accent", *EXACT, "Cafe\u0301/car"),
)
def test_a_topic_matches_no_pattern(car: Car, topic: str) -> None:
    car.share(*FLAGS)
    expect_no_match(car, topic)


@holds(*DOLLAR)
def test_a_lone_hash_matches_up_to_1024_bytes_but_no_dollar(car: Car) -> None:
    car.share("--mqtt-topic=#")
    expect_no_match(car, "$SYS")
    car.store(car.join(), topic="x/" * 512)
    assert [record.headers["mqtt-topic"] for record in car.records()] == ["x/" * 512]


@in_5
def test_a_client_id_that_is_no_vehicle_id_cannot_stand_for_one(car: Car) -> None:
    car.share("--mqtt-topic=#")
    assert car.join("x" * 129).ask(car.publish()) == Packet(PUBACK, 1, 0x83)


@in_both
def test_the_defaults_take_the_vehicle_as_it_stands(car: Car) -> None:
    connection = car.join()
    for rest in "", "/can", "%41 é":
        car.store(connection, topic=car.topic + rest)
    assert [(record.vehicle, record.headers["pmgate-stream"]) for record in car.records()] == [
        (car.name, "telemetry"),
        (car.name, "can"),
        (f"{car.name}%41 é", "telemetry"),
    ]


def check(binary: Path, *flags: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    command: list[str | Path] = [binary, "config", "check", "--mqtt-listen=127.0.0.1:0", *flags]
    environment = {name: it for name, it in os.environ.items() if not name.startswith("PMGATE_")}
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        ("a/#/b", "#"),
        ("a/b#", "#"),
        ("a+/b", "+"),
        ("{vehicle}/{vehicle}", "{vehicle}"),
        ("{stream}/{stream}", "{stream}"),
        ("car-{vehicle}", "{vehicle}"),
        ("a/{vin}", "{vin}"),
        ("a/{vehicle}=video", "video"),
        ("=telemetry", "not a pattern"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_fault(binary: Path, pattern: str, named: str) -> None:
    checked = check(binary, f"--mqtt-topic={pattern}")
    assert checked.returncode == 2
    assert re.search("mqtt.topic", checked.stderr)
    assert pattern in checked.stderr
    assert named in checked.stderr.replace(pattern, "", 1)


def test_patterns_come_in_order_from_a_file_or_a_variable(binary: Path, tmp_path: Path) -> None:
    example = (ROOT / "docs/mqtt.md").read_text().split("```toml\n")[1].split("```")[0]
    (tmp_path / "pmgate.toml").write_text(example)
    from_file = check(binary, "--config", tmp_path / "pmgate.toml")
    from_variable = check(binary, PMGATE_MQTT_TOPIC="z/{vehicle},a")
    assert from_file.returncode == from_variable.returncode == 0
    assert tomllib.loads(from_file.stdout)["mqtt_topic"] == tomllib.loads(example)["mqtt_topic"]
    assert tomllib.loads(from_variable.stdout)["mqtt_topic"] == ["z/{vehicle}", "a"]
