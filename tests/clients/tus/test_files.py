"""A file in one request: PUT, its name, and the further headers that reach Kafka."""

import subprocess
from pathlib import Path

import pytest

from support import TIMEOUT
from support.gateway import Serve
from support.tus import acknowledged

from .curl import curl
from .rig import Car


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_curl_puts_a_file_with_its_name(
    version: str, any_car: Car, blob: bytes, blob_file: Path
) -> None:
    url = f"{any_car.gateway.url}/v1/vehicles/{any_car.name}/telemetry"
    name = 'Content-Disposition: attachment; filename="00000001.mf4"'
    answer = curl(version, "PUT", url, "--upload-file", blob_file, "--header", name)
    assert answer.status == 202
    [record] = any_car.assert_arrived((answer.json()["id"], blob))
    assert record.headers["pmgate-filename"] == "00000001.mf4"
    assert "content-disposition" not in record.headers


def test_put_and_post_share_a_key_which_reaches_kafka_unquoted(any_car: Car, blob: bytes) -> None:
    blob_id = any_car.send("PUT", blob, {"Idempotency-Key": '"one"'}).json()["id"]
    repeat = any_car.send("POST", blob, {"Idempotency-Key": "one"})
    assert repeat.json() == {"id": blob_id, "duplicate": True}
    [record] = any_car.assert_arrived((blob_id, blob))
    assert record.headers["idempotency-key"] == "one"


def test_content_disposition_names_the_file(car: Car) -> None:
    names = {
        "attachment; filename=a.mf4": "a.mf4",
        'inline;FILENAME="a b.mf4" ; size=4': "a b.mf4",
        r'attachment; filename="a;\"b\".mf4"': 'a;"b".mf4',
        "attachment; filename*=UTF-8''K%C3%B6ln.mf4": "Köln.mf4",
        "attachment; filename=Koeln.mf4; filename*=utf-8'de'K%C3%B6ln.mf4": "Köln.mf4",
        "attachment; filename*=UTF-8''K%C3%B6ln.mf4; filename=Koeln.mf4": "Köln.mf4",
        'form-data; name="x; filename=wrong"; filename=right': "right",
        'attachment; filename=""': None,
        "attachment; xfilename=wrong": None,
        "attachment": None,
    }
    for header in names:
        assert car.send("PUT", b"blob", {"Content-Disposition": header}).status == 202, header
    found = [it.headers.get("pmgate-filename") for it in car.records()]
    assert dict(zip(names, found, strict=True)) == names


def test_a_hostile_disposition_costs_no_blob_and_gives_one_short_line(car: Car) -> None:
    encoded = "a%0D%0Ab", "a%00b", "%1B%5B2J", "%FF%FE", "%", "n" * 9000
    names = ['filename="open', 'filename="\\', 'filename="caf\xe9"', "filename*=", "filename*='"]
    for name in *names, *(f"filename*=UTF-8''{it}" for it in encoded):
        answer = car.send("PUT", b"blob", {"Content-Disposition": f"attachment; {name}"})
        assert answer.status == 202, name
    found = [it.headers.get("pmgate-filename", "") for it in car.records()]
    assert len(found) == len(names) + len(encoded)
    assert all(it.isprintable() and len(it.encode()) <= 255 for it in found)


def test_only_the_named_headers_are_passed_on(serve: Serve) -> None:
    car = Car(serve("--pass-header", "X-Firmware", "--pass-header", "x-trip"))
    headers = {"x-firmware": "4.2", "X-TRIP": "17", "X-Other": "no", "Pmgate-Filename": "forged"}
    records = car.assert_arrived(
        (car.send("PUT", b"blob", headers).json()["id"], b"blob"),
        (acknowledged(car.uploads.post(4, headers, b"blob"), 4), b"blob"),
    )
    for record in records:
        assert (record.headers.pop("x-firmware"), record.headers.pop("x-trip")) == ("4.2", "17")
        assert record.headers.keys() == {"pmgate-id", "pmgate-stream", "pmgate-time"}
    assert car.send("PUT", b"blob", {"X-Trip": "x" * 8193}).status == 400


@pytest.mark.parametrize(
    "name",
    [
        *("Authorization", "proxy-authorization", "Cookie"),
        *("pmgate-id", "Pmgate-Size", "__large.message.backed.value", "two words"),
    ],
)
def test_no_credential_and_no_header_of_the_gateway_can_be_passed_on(
    name: str, binary: Path, tmp_path: Path
) -> None:
    command: list[str | Path] = [binary, "config", "check", "--pass-header", name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 2
    assert "--pass-header" in done.stderr
    assert name.lower() in done.stderr.lower()


def test_without_a_store_the_413_says_how_to_take_larger_blobs(car: Car, large: bytes) -> None:
    for answer in car.send("PUT", large), car.uploads.post(len(large)):
        assert answer.status == 413
        assert "--blob-store" in answer.json()["detail"]
