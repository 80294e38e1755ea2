"""The runbook's cases: each test causes the trouble, and follows every step of the answer."""

import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from store.blobs import Blob, by_vehicle, first_copies, offer, post
from store.commands import stop
from store.modes import AT_LEAST_ONCE_FIRST
from support import wait_for
from support.credentials import Credentials
from support.gateway import Gateway, Serve
from support.http import ask
from support.kafka import Broker

from .access_log import AccessLog, having, parse
from .authority import Lapsed
from .runbook import SupportCase, titles
from .tools import BULK, Tools, deliver, lane, post_many, wait_for_delivery
from .ways import Sender

TITLES = ARRIVAL, REFUSALS, FLOOD, DELETED, CRASH = [
    "Did this upload arrive, and where?",
    "Who is refused, and why?",
    "Who floods us?",
    "A topic was deleted",
    "Crash events must not wait",
]
# Of the topics that the runbook makes.
PARTITIONS = 6


@dataclass
class Host:
    """Set up as the runbook expects."""

    binary: Path
    broker: Broker
    start: Serve
    access_log: AccessLog
    cases: list[SupportCase] = field(default_factory=list)

    def serve(self, *flags: str | Path) -> Gateway:
        topic, settings = self.broker.create_topic(), self.access_log.path.with_name("pmgate.toml")
        values = {
            "brokers": self.broker.address,
            "topic": topic,
            "access_log": self.access_log.path,
        }
        settings.write_text(
            "".join(f"{key} = {json.dumps(str(it))}\n" for key, it in values.items())
        )
        return self.start("--config", settings, *flags, topic=topic)

    def case(self, title: str, gateway: Gateway, **examples: str) -> SupportCase:
        folder = self.access_log.path.parent
        self.cases.append(case := SupportCase(title, self.binary, gateway, folder, examples))
        return case

    def read(self, topic: str) -> list[Blob]:
        records = (it for number in range(PARTITIONS) for it in self.broker.read(topic, number))
        return [Blob.of(it.headers["pmgate-id"], it.vehicle, it.blob) for it in records]


@pytest.fixture
def host(binary: Path, broker: Broker, serve: Serve, access_log: AccessLog) -> Iterator[Host]:
    yield (host := Host(binary, broker, serve, access_log))
    assert all(it.is_done for it in host.cases), "the test has left out a step of the runbook"


def rows(text: str, *words: str) -> list[str]:
    return [row for row in text.splitlines() if all(word in row for word in words)]


def test_the_runbook_has_no_case_without_a_test() -> None:
    assert titles() == TITLES


def test_did_this_upload_arrive_and_where(host: Host, tmp_path: Path) -> None:
    gateway = host.serve()
    [other] = deliver(gateway, 1, vehicle="car-70")
    arrived = post(gateway, content := os.urandom(BULK), "car-7")
    wait_for_delivery(gateway)
    gateway.steer("pause")
    waiting = post(gateway, 1000, "car-7")
    host.access_log.wait_for(id=waiting.id)
    host.access_log.wait_for(id=arrived.id, event="delivered")
    case = host.case(ARRIVAL, gateway)

    found = case.run("pmgate find")
    assert rows(found, arrived.id, gateway.topic, "delivered")
    assert rows(found, waiting.id, gateway.topic, "waiting")
    assert other.id not in found

    lines = parse(case.run("grep").encode())
    assert {line["id"] for line in lines} == {arrived.id, waiting.id}
    [place] = having(lines, event="delivered")
    records = host.broker.read(place["topic"], place["partition"])
    assert [it.blob for it in records if it.offset == place["offset"]] == [content]

    case.run("pmgate consume")
    assert [path.read_bytes() for path in (tmp_path / "blobs/car-7").iterdir()] == [content]


def test_who_is_refused_and_why(host: Host, credentials: Credentials, lapsed: Lapsed) -> None:
    gateway, trust = host.serve(*lapsed.flags), credentials.authority
    assert Sender(gateway, "car", authority=trust, identity=credentials.car).send("http")
    shown = {"car-7": lapsed.revoked, "car-8": lapsed.expired, "car-9": None}
    for vehicle, identity in shown.items():
        assert not Sender(gateway, vehicle, authority=trust, identity=identity).send("http")
    host.access_log.wait_for(vehicle="car-9")
    case = host.case(REFUSALS, gateway)

    text = case.run("pmgate vehicles")
    assert rows(text, "car-7", "credential_revoked", "127.0.0.1")
    assert rows(text, "car-8", "credential_expired", "127.0.0.1")
    assert rows(text, "car-9", "credential_absent", "127.0.0.1")
    assert "CN=revoked" in text

    [line] = parse(case.run("grep").encode())
    assert (line["vehicle"], line["reason"]) == ("car-7", "credential_revoked")
    assert "CN=revoked" in line["identity"]


def test_who_floods_us(host: Host, tools: Tools) -> None:
    gateway = host.serve()
    post_many(gateway, 2, vehicle="quiet-car")
    post_many(gateway, 30, vehicle="looping-car")
    case = host.case(FLOOD, gateway)

    text = case.run("pmgate vehicles")
    assert text.index("looping-car") < text.index("quiet-car")

    case.configure()
    assert any(offer(gateway, b"again", "looping-car").status == 429 for _ in range(1000))
    post(gateway, 1000, "quiet-car")
    [refusal] = tools.vehicles(gateway)["refusals"]
    assert (refusal["vehicle"], refusal["reason"]) == ("looping-car", "over_rate")


@AT_LEAST_ONCE_FIRST
def test_a_topic_was_deleted(host: Host, delivery: str) -> None:
    gateway, vehicles = host.serve("--delivery", delivery), ["car", "van", "bus"]
    lost = [post(gateway, BULK, vehicle) for vehicle in vehicles * 10]
    wait_for_delivery(gateway)
    host.broker.delete_topic(gateway.topic)
    later = [post(gateway, 1000, vehicle) for vehicle in vehicles]
    wait_for("the lane to miss its topic", lambda: lane(gateway)["last_error"])
    case = host.case(DELETED, gateway)

    assert case.run("pmgate lane rewind").startswith(f"Sending 30 blobs of {gateway.topic} again")
    # The fleet goes on until the ring is full, and overwrites nothing.
    while (answer := offer(gateway, content := os.urandom(BULK))).status == 202:
        later.append(Blob.of(answer.json()["id"], "car", content))
    assert answer.status == 503
    assert gateway.topic not in host.broker.topics()

    case.run("kafka-topics.sh")
    wait_for_delivery(gateway)
    assert rows(case.run("pmgate lane list"), gateway.topic, "backlog 0 blobs")
    found = host.read(gateway.topic)
    found = first_copies(found) if delivery == "at-least-once" else found
    assert by_vehicle(found) == by_vehicle(lost + later)

    stop(gateway)
    logged = host.access_log.lines(event="delivered")[len(lost) :]
    assert len({line["partition"] for line in logged}) > 1
    assert {(it["id"], it["partition"], it["offset"]) for it in logged} <= {
        (record.headers["pmgate-id"], partition, record.offset)
        for partition in range(PARTITIONS)
        for record in host.broker.read(gateway.topic, partition)
    }


def test_crash_events_must_not_wait(host: Host) -> None:
    gateway, topic = host.serve(), f"crash-{uuid.uuid4().hex[:12]}"
    case = host.case(CRASH, gateway, **{"vehicle-crashes": topic})
    case.run("kafka-topics.sh")
    case.configure()

    gateway.fill_log()
    assert offer(gateway, b"bulk").status == 503
    assert ask(gateway.admin, "GET", "/readyz").status == 503

    case.run("curl")
    answer = ask(gateway.address, "POST", "/v1/vehicles/car-7/crash?ack=kafka", b"crash")
    assert answer.status == 200, answer
    assert host.read(topic) == [Blob.of(answer.json()["id"], "car-7", b"crash")]
