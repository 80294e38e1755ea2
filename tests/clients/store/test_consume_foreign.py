"""`pmgate consume` on records that no gateway of the test would write."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from support import TIMEOUT
from support.kafka import Broker

from .blobs import BACKED
from .commands import Argument, Output, Pmgate

NAMES = ["../../up", "..", ".", "a\\b", "nul\0", "new\nline", "\x1b[2J", "ü" * 200]


@dataclass(frozen=True)
class Topic:
    name: str
    broker: Broker
    pmgate: Pmgate
    producer: Producer

    def send(
        self, id: str, value: bytes, vehicle: str = "car", headers: dict[str, str] | None = None
    ) -> None:
        own = {"pmgate-id": id, "pmgate-stream": "telemetry", "pmgate-time": "1700000000000"}
        self.producer.produce(
            self.name, value, vehicle, headers=list((own | (headers or {})).items())
        )

    def consume(self, *flags: Argument, exits: int = 0) -> Output:
        assert self.producer.flush(TIMEOUT) == 0
        source = ["--brokers", self.broker.address, "--topic", self.name]
        return self.pmgate.run("consume", *source, *flags, exits=exits)


@pytest.fixture
def topic(broker: Broker, pmgate: Pmgate) -> Topic:
    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    return Topic(broker.create_topic(), broker, pmgate, producer)


def reference_to(content: bytes) -> dict[str, str]:
    sha256 = hashlib.sha256(content).hexdigest()
    return {BACKED: "\1", "pmgate-size": str(len(content)), "pmgate-sha256": sha256}


def test_an_empty_topic_ends_at_once_and_an_absent_one_is_an_error(topic: Topic) -> None:
    assert topic.consume("--json").text == ""
    absent = replace(topic, name=f"{topic.name}-absent")
    assert absent.name in absent.consume(exits=1).errors


def test_a_repeat_of_an_id_is_dropped(topic: Topic) -> None:
    for id in ["one", "two", "one", "three", "two"]:
        topic.send(id, id.encode())
    assert topic.consume("--json").ids() == ["one", "two", "three"]


def test_every_partition_is_read_to_its_end_and_no_group_is_joined(topic: Topic) -> None:
    topic = replace(topic, name=f"{topic.name}-wide")
    admin = AdminClient({"bootstrap.servers": topic.broker.address})
    admin.create_topics([NewTopic(topic.name, num_partitions=5)])[topic.name].result(TIMEOUT)
    groups = {it.group_id for it in admin.list_consumer_groups().result(TIMEOUT).valid}
    for number in range(40):
        topic.send(f"id-{number}", b"blob", f"car-{number % 4}")

    lines = topic.consume("--json").lines()
    assert sorted(line["id"] for line in lines) == sorted(f"id-{n}" for n in range(40))
    assert 1 < len({line["partition"] for line in lines}) < 5
    assert {it.group_id for it in admin.list_consumer_groups().result(TIMEOUT).valid} == groups


def test_only_committed_records_are_read(topic: Topic) -> None:
    producer = Producer({"bootstrap.servers": topic.broker.address, "transactional.id": topic.name})
    topic = replace(topic, producer=producer)
    producer.init_transactions(TIMEOUT)
    for id, end in [
        ("aborted", producer.abort_transaction),
        ("committed", producer.commit_transaction),
        ("open", None),
    ]:
        producer.begin_transaction()
        topic.send(id, b"blob")
        producer.flush(TIMEOUT)
        if end:
            end(TIMEOUT)
    assert topic.consume("--json").ids() == ["committed"]
    producer.abort_transaction(TIMEOUT)


def test_no_vehicle_id_or_file_name_leads_out_of_the_folder(topic: Topic, tmp_path: Path) -> None:
    names = [*NAMES, str(tmp_path / "absolute")]
    for number, name in enumerate(names):
        topic.send(f"vehicle-{number}", b"blob", name)
        topic.send(f"filename-{number}", b"blob", headers={"pmgate-filename": name})
        topic.send(name, b"blob", f"id-{number}")
    out = tmp_path / "a" / "b" / "out"
    lines = topic.consume("--json", "--out", out).lines()

    files = {it for it in tmp_path.rglob("*") if it.is_file()}
    assert files == {Path(line["file"]) for line in lines}
    assert len(files) == 3 * len(names)
    for file in files:
        assert re.fullmatch(r"[\w.-]+/[\w.-]+", str(file.relative_to(out)))


def test_a_name_cannot_break_a_line_or_steer_the_terminal(topic: Topic) -> None:
    for number, name in enumerate(NAMES):
        topic.send(f"id-{number}", b"blob", name, {"pmgate-filename": name})
    lines = topic.consume().text.splitlines()
    assert len(lines) == len(NAMES)
    assert all(line.isprintable() for line in lines)


def test_with_a_store_no_reference_leads_out_of_it(topic: Topic, tmp_path: Path) -> None:
    store, outside, out = tmp_path / "store", tmp_path / "outside", tmp_path / "out"
    store.mkdir()
    outside.write_bytes(b"private")
    uris = [f"file://{outside}", f"file://{store}/../outside", f"file://{store}/..%2Foutside"]
    for number, uri in enumerate(uris):
        topic.send(f"id-{number}", uri.encode(), headers=reference_to(b"private"))
    topic.send("../outside", uris[1].encode(), headers=reference_to(b"private"))

    topic.consume("--blob-store", f"file://{store}", "--out", out, exits=1)
    assert not [it for it in out.rglob("*") if it.is_file()]


def test_a_malformed_reference_is_reported_and_stops_no_other_blob(
    topic: Topic, tmp_path: Path
) -> None:
    (tmp_path / "object").write_bytes(b"blob")
    uri, valid = f"file://{tmp_path}/object".encode(), reference_to(b"blob")
    malformed = {
        "not-a-uri": (b"\xff\xfe", valid),
        "unknown-scheme": (b"ftp://127.0.0.1:1/object", valid),
        "bad-size": (uri, valid | {"pmgate-size": "-1"}),
        "bad-digest": (uri, valid | {"pmgate-sha256": "xyz"}),
    }
    for id, (value, headers) in malformed.items():
        topic.send(id, value, headers=headers)
    topic.send("valid", uri, headers=valid)

    errors = topic.consume("--out", tmp_path / "out", exits=1).errors
    assert [id for id in malformed if id not in errors] == []
    assert [it.name for it in (tmp_path / "out/car").iterdir()] == ["valid.blob"]
