"""A large blob comes in by each protocol, and out through each reader."""

import json
import os
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from support import ROOT, TIMEOUT
from support.gateway import Gateway, Serve
from support.mqtt_clients import VERSIONS, Options, Paho

from .bakdata import deserialized, s3_settings
from .blobs import LARGE, MIB, SMALL, Blob, delivered, ids_in_kafka, post, wait_for_empty_staging
from .commands import Pmgate
from .modes import AT_LEAST_ONCE_FIRST
from .s3 import Bucket

sys.path.append(str(ROOT / "api"))
messages, services = grpc.protos_and_services("ingest.proto")

CHUNKED = ["--http1.1", "--header", "Transfer-Encoding: chunked"]
CURL_WAYS = [["--http1.1"], CHUNKED, ["--http2-prior-knowledge"]]


def by_curl(gateway: Gateway, flags: list[str], content: bytes, file: Path) -> Blob:
    file.write_bytes(content)
    command = ["curl", "--silent", "--show-error", "--fail-with-body", *flags]
    command += ["--upload-file", str(file), f"{gateway.url}/v1/vehicles/car/telemetry"]
    answer = json.loads(subprocess.check_output(command, timeout=TIMEOUT))
    return Blob.of(answer["id"], "car", content)


def by_grpc_stream(gateway: Gateway, contents: list[bytes]) -> list[Blob]:
    requests = (messages.AppendRequest(vehicle="car", payload=it) for it in contents)
    with grpc.insecure_channel(gateway.address) as channel:
        answers = services.IngestStub(channel).AppendStream(requests, timeout=TIMEOUT)
        return [Blob.of(a.id, "car", it) for a, it in zip(answers, contents, strict=True)]


def by_grpc(gateway: Gateway, content: bytes) -> Blob:
    request = messages.AppendRequest(vehicle="car", payload=content)
    with grpc.insecure_channel(gateway.address) as channel:
        answer = services.IngestStub(channel).Append(request, timeout=TIMEOUT)
    return Blob.of(answer.id, "car", content)


def by_mqtt(gateway: Gateway, version: str, content: bytes) -> Blob:
    options = Options(gateway.mqtt_port, version, 1, "car", "v1/vehicles/car")
    assert Paho().publish_once(options, content) is None
    # MQTT's acknowledgement has no id.
    gateway.records()
    return Blob.of(ids_in_kafka(gateway)[-1], "car", content)


@AT_LEAST_ONCE_FIRST
def test_blobs_of_every_protocol_come_back_whole_through_bakdata_and_consume(
    serve_s3: Serve, bucket: Bucket, pmgate: Pmgate, delivery: str, tmp_path: Path
) -> None:
    gateway = serve_s3("--mqtt-listen", "127.0.0.1:0", "--delivery", delivery)
    sent = []
    # Without the header, bakdata's deserializer takes the first byte for its flag.
    for start, size in [(b"\0", LARGE), (b"\0", SMALL), (b"\1s3://", SMALL)]:
        content = start + os.urandom(size)
        sent += [by_curl(gateway, flags, content, tmp_path / "blob") for flags in CURL_WAYS]
        sent += [by_grpc(gateway, content)]
    sent += [by_mqtt(gateway, version, b"\0" + os.urandom(LARGE)) for version in VERSIONS]
    sent += [post(gateway, b"\0"), post(gateway, 9 * MIB)]

    assert delivered(gateway, bucket) == sent
    assert bucket.names() == {blob.id for blob in sent if blob.size > LARGE}
    assert deserialized(gateway, s3_settings(bucket)) == sent
    assert pmgate.consume(gateway, bucket, "--out", tmp_path / "out").files() == sent
    wait_for_empty_staging(gateway)


def test_a_grpc_stream_keeps_the_order_of_large_and_small_blobs(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3()
    sizes = [5 * MIB, SMALL, LARGE, LARGE, SMALL, SMALL, LARGE, SMALL]
    sent = by_grpc_stream(gateway, [os.urandom(size) for size in sizes])
    assert delivered(gateway, bucket) == sent


def test_grpc_and_mqtt_take_no_blob_over_max_inflight_but_http_does(
    serve_s3: Serve, bucket: Bucket
) -> None:
    gateway = serve_s3("--mqtt-listen", "127.0.0.1:0", "--max-inflight", "4MiB")
    content = os.urandom(5 * MIB)
    with pytest.raises(grpc.RpcError) as raised:
        by_grpc(gateway, content)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    options = Options(gateway.mqtt_port, "5", 1, "car", "v1/vehicles/car")
    assert Paho().publish_once(options, content) is not None

    sent = post(gateway, content)
    assert delivered(gateway, bucket) == [sent]
