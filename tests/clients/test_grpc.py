"""Google's gRPC client for Python, which shares no code with the server."""

import queue
import sys
from typing import Any

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support import ROOT, TIMEOUT
from support.credentials import Credentials, Identity
from support.gateway import Gateway, Serve
from support.http import ask
from support.link import link_to

sys.path.append(str(ROOT / "api"))
messages, services = grpc.protos_and_services("ingest.proto")

Code = grpc.StatusCode
COMPRESSIONS = pytest.mark.parametrize(
    "compression", [grpc.Compression.Gzip, grpc.Compression.Deflate], ids=["gzip", "deflate"]
)


def connect(
    gateway: Gateway,
    credentials: Credentials,
    identity: Identity | None = None,
    token: str | None = None,
) -> grpc.Channel:
    trust = grpc.ssl_channel_credentials(
        credentials.authority.certificate.read_bytes(),
        identity.key.read_bytes() if identity else None,
        identity.certificate.read_bytes() if identity else None,
    )
    if token:
        trust = grpc.composite_channel_credentials(trust, grpc.access_token_call_credentials(token))
    return grpc.secure_channel(gateway.address, trust)


def request(payload: bytes = b"blob", vehicle: str = "car", **fields: object) -> Any:
    return messages.AppendRequest(vehicle=vehicle, payload=payload, **fields)


def append(channel: grpc.Channel, message: Any) -> Any:
    return services.IngestStub(channel).Append(message, timeout=TIMEOUT)


def refusal(channel: grpc.Channel, message: Any) -> grpc.RpcError:
    with pytest.raises(grpc.RpcError) as raised:
        append(channel, message)
    return raised.value


def stream(channel: grpc.Channel, requests: list[Any]) -> tuple[list[str], grpc.StatusCode]:
    """The ids that came back, and how the stream ended."""
    call = services.IngestStub(channel).AppendStream(iter(requests), timeout=TIMEOUT)
    ids: list[str] = []
    try:
        ids.extend(response.id for response in call)
    except grpc.RpcError as error:
        return ids, error.code()
    return ids, call.code()


@pytest.fixture(params=["clear text", "certificate", "jwt", "relay token"])
def way_in(
    request: pytest.FixtureRequest, serve: Serve, credentials: Credentials
) -> tuple[Gateway, grpc.Channel]:
    """A gateway, and a channel on which the vehicle `car` may post."""
    if request.param == "clear text":
        gateway = serve()
        return gateway, grpc.insecure_channel(gateway.address)
    gateway = serve(*credentials.tls_flags, *credentials.token_flags)
    if request.param == "certificate":
        return gateway, connect(gateway, credentials, credentials.car)
    token = credentials.jwt("car") if request.param == "jwt" else credentials.relay_token
    return gateway, connect(gateway, credentials, token=token)


def test_append_carries_every_field(way_in: tuple[Gateway, grpc.Channel], blob: bytes) -> None:
    gateway, channel = way_in
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    message = request(
        blob,
        stream="telemetry",
        content_type="application/cbor",
        content_encoding="br",
        idempotency_key="one",
        headers={"traceparent": trace, "ce-type": "trip"},
        wait_for_kafka=True,
    )
    first, repeat = append(channel, message), append(channel, message)

    [record] = gateway.records()
    assert (record.vehicle, record.blob) == ("car", blob)
    assert record.headers == {
        "pmgate-id": first.id,
        "pmgate-stream": "telemetry",
        "idempotency-key": "one",
        "pmgate-time": record.headers["pmgate-time"],
        "content-type": "application/cbor",
        "content-encoding": "br",
        "traceparent": trace,
        "ce_type": "trip",
    }
    position = messages.KafkaPosition(topic=gateway.topic, partition=0, offset=record.offset)
    assert first == messages.AppendResponse(id=first.id, kafka=position)
    assert repeat == messages.AppendResponse(id=first.id, duplicate=True)


def test_a_stream_keeps_its_order(way_in: tuple[Gateway, grpc.Channel], blob: bytes) -> None:
    gateway, channel = way_in
    # A small blob after a large one would overtake it, if any could.
    blobs = [b"%d" % number + (b"" if number % 10 else blob) for number in range(200)]
    ids, end = stream(channel, [request(it) for it in blobs])
    assert end == Code.OK
    assert gateway.stored() == [(id_, "car", it) for id_, it in zip(ids, blobs, strict=True)]


def test_a_refusal_ends_the_stream(way_in: tuple[Gateway, grpc.Channel]) -> None:
    gateway, channel = way_in
    stored = []
    for key, (refused, code) in enumerate(
        [
            (request(b""), Code.INVALID_ARGUMENT),
            (request(bytes(1_000_001)), Code.INVALID_ARGUMENT),
            (request(b"another body", idempotency_key="0"), Code.INVALID_ARGUMENT),
            (request(stream="unknown"), Code.NOT_FOUND),
        ]
    ):
        before = [request(b"before", idempotency_key=str(key)), request(b"before")]
        ids, end = stream(channel, [*before, refused, *[request(b"after")] * 20])
        assert (len(ids), end) == (2, code)
        stored += [(id_, "car", b"before") for id_ in ids]
    assert gateway.stored() == stored


def test_a_stream_answers_before_the_next_request(serve: Serve) -> None:
    gateway = serve()
    outbox: queue.Queue[Any] = queue.Queue()
    stub = services.IngestStub(grpc.insecure_channel(gateway.address))
    call = stub.AppendStream(iter(outbox.get, None), timeout=TIMEOUT)
    stored = []
    for payload in b"one", b"two":
        outbox.put(request(payload))
        stored.append((next(call).id, "car", payload))
    outbox.put(None)
    assert list(call) == []
    assert gateway.stored() == stored


def test_a_vehicle_posts_only_as_itself(serve: Serve, credentials: Credentials) -> None:
    gateway = serve(*credentials.tls_flags, *credentials.token_flags)
    for channel in (
        connect(gateway, credentials),
        connect(gateway, credentials, credentials.self_signed_car),
        connect(gateway, credentials, token="unknown"),
    ):
        assert refusal(channel, request()).code() == Code.UNAUTHENTICATED
        assert stream(channel, [request()]) == ([], Code.UNAUTHENTICATED)

    stored = []
    for channel in (
        connect(gateway, credentials, credentials.car),
        connect(gateway, credentials, token=credentials.jwt("car")),
    ):
        assert refusal(channel, request(vehicle="van")).code() == Code.PERMISSION_DENIED
        ids, end = stream(channel, [request(b"own"), request(vehicle="van"), request(b"after")])
        assert (len(ids), end) == (1, Code.PERMISSION_DENIED)
        stored.append((ids[0], "car", b"own"))
    assert gateway.stored() == stored


def test_a_vehicle_over_its_rate_is_told_when_to_return(serve: Serve) -> None:
    channel = grpc.insecure_channel(serve("--vehicle-rate", "1/s").address)
    stub = services.IngestStub(channel)
    errors = (stub.Append.future(request(), timeout=TIMEOUT).exception() for _ in range(100))
    error = next(filter(None, errors))
    assert error.code() == Code.RESOURCE_EXHAUSTED
    assert int(dict(error.trailing_metadata())["grpc-retry-pushback-ms"]) > 0


@COMPRESSIONS
def test_compression_is_undone(serve: Serve, compression: grpc.Compression) -> None:
    gateway, blob = serve(), b"speed=88;" * 50_000
    with link_to(gateway.address) as link:
        channel = grpc.insecure_channel(link.address, compression=compression)
        ids = [append(channel, request(blob)).id, *stream(channel, [request(blob)] * 2)[0]]
    assert link.bytes_up < len(blob) / 10
    assert len(ids) == 3
    assert gateway.stored() == [(id_, "car", blob) for id_ in ids]


def test_a_gzip_bomb_is_refused_in_little_memory(serve: Serve) -> None:
    gateway = serve()
    memory = gateway.peak_memory()
    with link_to(gateway.address) as link:
        channel = grpc.insecure_channel(link.address, compression=grpc.Compression.Gzip)
        error = refusal(channel, request(bytes(200_000_000)))
        # So it was not its size on the wire that got it refused.
        assert link.bytes_up < 1_000_000
        assert error.code() == Code.INVALID_ARGUMENT
        assert "--max-body" in str(error.details())
        assert gateway.peak_memory() - memory < 32_000_000
        next_id = append(channel, request()).id
    assert gateway.stored() == [(next_id, "car", b"blob")]


def test_health_follows_readiness(serve: Serve) -> None:
    gateway = serve()
    channel = grpc.insecure_channel(gateway.address)
    stub: Any = HealthStub(channel)

    def health(service: str) -> int:
        question = HealthCheckRequest(service=service)
        return int(stub.Check(question, timeout=TIMEOUT).status)

    assert health("") == health("pmgate.v1.Ingest") == HealthCheckResponse.SERVING
    with pytest.raises(grpc.RpcError) as unknown:
        health("unknown")
    assert unknown.value.code() == Code.NOT_FOUND

    ask(gateway.admin, "POST", f"/v1/lanes/{gateway.topic}/pause")
    assert stream(channel, [request(bytes(1_000_000))] * 20)[1] == Code.UNAVAILABLE
    assert health("") == health("pmgate.v1.Ingest") == HealthCheckResponse.NOT_SERVING


def test_reflection_gives_the_proto(way_in: tuple[Gateway, grpc.Channel]) -> None:
    database = ProtoReflectionDescriptorDatabase(way_in[1])
    assert {"pmgate.v1.Ingest", "grpc.health.v1.Health"} <= set(database.get_services())

    def definitions(file: Any) -> tuple[object, object]:
        parsed = FileDescriptorProto.FromString(file.serialized_pb)
        # One compiler spells out what another leaves implied.
        for message in parsed.message_type:
            for holder in message, *message.nested_type:
                for field in holder.field:
                    field.ClearField("json_name")
        for method in parsed.service[0].method:
            method.ClearField("options")
        return list(parsed.message_type), list(parsed.service)

    served = DescriptorPool(database).FindServiceByName("pmgate.v1.Ingest").file
    assert definitions(served) == definitions(messages.DESCRIPTOR)
