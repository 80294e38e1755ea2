"""The headers, metadata and query of the POST count for the whole blob."""

import gzip
import os

import pytest

from support.gateway import Serve
from support.tus import acknowledged, content_digest, endpoint, metadata

from .rig import Car, wait_until_nothing_is_staged

GZIP = {"Content-Encoding": "gzip"}


def test_the_headers_of_the_post_reach_kafka_and_those_of_a_patch_do_not(
    any_car: Car, blob: bytes
) -> None:
    headers = metadata(filename="a.mf4", filetype="application/x-mdf", other="dropped")
    headers |= GZIP | {"ce-type": "trip", "tracestate": "a=1", "Idempotency-Key": "one"}
    upload = any_car.uploads.create(len(blob), headers, blob[:10])
    last = upload.patch(10, blob[10:], {"ce-type": "late", "ce-id": "late"})
    [record] = any_car.assert_arrived((acknowledged(last, len(blob)), blob))
    own = "pmgate-id", "pmgate-time", "pmgate-size", "pmgate-sha256", "__large"
    assert {name: it for name, it in record.headers.items() if not name.startswith(own)} == {
        "pmgate-stream": "telemetry",
        "pmgate-filename": "a.mf4",
        "content-type": "application/x-mdf",
        "content-encoding": "gzip",
        "ce_type": "trip",
        "tracestate": "a=1",
        "idempotency-key": "one",
    }


@pytest.mark.parametrize("listed", ["", "flag", "flag ,other YQ==", "filename", "a YQ==, b Yg=="])
def test_metadata_may_be_empty_or_lack_values(listed: str, car: Car) -> None:
    created = car.uploads.post(4, {"Upload-Metadata": listed}, b"blob")
    [record] = car.assert_arrived((acknowledged(created, 4), b"blob"))
    assert record.headers.keys() == {"pmgate-id", "pmgate-stream", "pmgate-time"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Upload-Metadata": "filename !!!!"},
        {"Upload-Metadata": "filename YQ== Yg=="},
        {"Upload-Metadata": "filename YQ==,filename Yg=="},
        metadata(filetype="text/plain\r\nauthorization: forged"),
        metadata(other="x" * 3072),
    ],
    ids=["not base64", "three words", "a key twice", "a line break", "over 4 KiB"],
)
def test_malformed_metadata_is_refused(headers: dict[str, str], car: Car) -> None:
    assert car.uploads.post(4, headers).status == 400


def test_a_hostile_file_name_becomes_one_short_line_and_names_no_file(car: Car) -> None:
    names = {
        b"../../escaped": "../../escaped",
        b"a\r\nb\0\x1b[2J": "a\ufffd\ufffdb\ufffd\ufffd[2J",
        b"\xff.mf4": "\ufffd.mf4",
        b"n" * 2000 + b".mf4": "n" * 251 + ".mf4",
    }
    for name in names:
        acknowledged(car.uploads.post(4, metadata(filename=name), b"blob"), 4)
    assert [it.headers["pmgate-filename"] for it in car.records()] == list(names.values())
    assert not list(car.gateway.state_dir.parent.rglob("*escaped*"))


def test_metadata_cannot_forge_a_header(any_car: Car) -> None:
    forged = {"pmgate-id": "forged", "__large.message.backed.value": "\x01", "ce-id": "forged"}
    created = any_car.uploads.post(4, metadata(**forged), b"blob")
    [record] = any_car.assert_arrived((acknowledged(created, 4), b"blob"))
    assert not set(forged.values()) & set(record.headers.values())


@pytest.mark.parametrize("bits", [256, 512])
def test_content_digest_is_checked_over_all_requests(bits: int, any_car: Car, blob: bytes) -> None:
    right, wrong = (
        any_car.uploads.create(len(blob), content_digest(blob, bits), first)
        for first in (blob[:1000], bytes(1000))
    )
    assert wrong.patch(1000, blob[1000:]).status == 400
    assert wrong.ask("HEAD").status == 404
    any_car.assert_arrived((right.finish(blob), blob))


def test_a_key_stores_a_blob_once_however_it_is_sent(any_car: Car, blob: bytes) -> None:
    key = {"Idempotency-Key": "one"}
    abandoned = any_car.uploads.create(len(blob), key, blob[:1000])
    blob_id = acknowledged(any_car.uploads.post(len(blob), key, blob), len(blob))
    assert acknowledged(any_car.uploads.post(len(blob), key, blob), len(blob)) == blob_id
    assert abandoned.finish(blob) == acknowledged(abandoned.ask("HEAD"), len(blob)) == blob_id
    assert any_car.send("POST", blob, key).json() == {"id": blob_id, "duplicate": True}
    assert any_car.uploads.post(len(blob), key, blob[::-1]).status == 422
    any_car.assert_arrived((blob_id, blob))


def test_ack_kafka_on_the_post_says_where_kafka_has_the_blob(any_car: Car, blob: bytes) -> None:
    uploads = endpoint(any_car.gateway.address, any_car.name, query="?ack=kafka")
    answers = [uploads.create(len(blob)).patch(0, blob), uploads.post(len(blob), first=blob)]
    records = any_car.assert_arrived(*((acknowledged(it, len(blob)), blob) for it in answers))
    for answer, record in zip(answers, records, strict=True):
        place = [answer.headers[f"pmgate-{it}"] for it in ("topic", "partition", "offset")]
        assert place == [any_car.gateway.topic, "0", str(record.offset)]
    assert "pmgate-offset" not in any_car.uploads.post(4, first=b"blob").headers


def test_ack_kafka_acknowledges_without_a_place_if_kafka_is_late(serve: Serve) -> None:
    car = Car(serve("--ack-timeout", "200ms"))
    car.gateway.steer("pause")
    late = endpoint(car.gateway.address, car.name, query="?ack=kafka").create(4).patch(0, b"blob")
    assert not {"pmgate-topic", "pmgate-partition", "pmgate-offset"} & late.headers.keys()
    car.gateway.steer("resume")
    car.assert_arrived((acknowledged(late, 4), b"blob"))


@pytest.mark.parametrize("stored", [False, True])
def test_decode_undoes_the_encoding_of_the_finished_blob(
    stored: bool, serve: Serve, store: tuple[str, str], blob: bytes
) -> None:
    flags = (*store, "--max-inline", "100KB") if stored else ()
    car = Car(serve("--decode", "--max-body", "1MB", *flags))
    expected = []
    # Small as sent and large when decoded, large both ways, and small both ways.
    for plain in bytes(900_000), blob, os.urandom(100):
        packed = gzip.compress(plain)
        upload = car.uploads.create(len(packed), GZIP | content_digest(packed), packed[:50])
        expected.append((upload.finish(packed), plain))
        assert acknowledged(upload.ask("HEAD"), len(packed)) == expected[-1][0]

    assert car.uploads.post(4, {"Content-Encoding": "br"}).status == 415
    for status, packed in (400, gzip.compress(blob)[:-9]), (413, gzip.compress(bytes(1_000_001))):
        upload = car.uploads.create(len(packed), GZIP)
        assert upload.patch(0, packed).status == status
        assert upload.ask("HEAD").status == 404
    assert not any("content-encoding" in it.headers for it in car.assert_arrived(*expected))
    wait_until_nothing_is_staged(car.gateway)


def test_an_upload_goes_to_the_topic_of_its_stream_and_counts_as_http(serve: Serve) -> None:
    first = serve()
    gateway = serve("--route", f"logs={first.topic}")
    blob_id = endpoint(gateway.address, stream="logs").create(4).finish(b"blob")
    assert gateway.records() == []
    [record] = Car(first, "car").assert_arrived((blob_id, b"blob"))
    assert record.headers["pmgate-stream"] == "logs"
    [http] = (it for it in gateway.status()["protocols"] if it["protocol"] == "http")
    assert (http["accepted_records"], http["accepted_bytes"]) == (1, 4)
