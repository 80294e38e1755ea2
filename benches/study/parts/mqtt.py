"""Accepting over MQTT 5 at QoS 1, against our own HTTP and against brokers.

As in accept.py, Kafka is away, and one log has room for every turn. A turn ends by its count.
"""

import shutil
import socket
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ..bench import Bench, scratch
from ..load import BLOB, Load, Turn, log_size
from ..mqtt_brokers import RabbitMq, mosquitto, rabbitmq
from ..process import require, say
from ..results import Findings, Goal, Match, Row
from ..servers import Gateway, Peer, Server
from .idle import Protocol, memory_with_idle, most_connections

LISTEN = ["--mqtt-listen=127.0.0.1:0"]
LARGE_TURNS = 9
SMALL_TURNS = 5
SMALL = "MQTT, 440 B, 32 in flight"
# Messages in a turn. A slower side gets fewer, so that all turns take about as long.
OURS = 400_000
OF_MOSQUITTO = 150_000
OF_RABBITMQ = 50_000
IDLE_CONNECTIONS = 50_000


def mqtt(bench: Bench) -> Findings:
    """MQTT against HTTP/1.1, Mosquitto and RabbitMQ, and 50,000 idle connections"""
    return Findings([*_large(bench), *_small(bench), *_synced(bench), *_idle(bench)])


def _large(bench: Bench) -> list[Row]:
    http = Load(bench.count(1900))
    load = replace(http, flags=("--mqtt",))
    with bench.gateway(log_size(*[http, load] * bench.turns(LARGE_TURNS)), LISTEN) as gateway:
        sides = {
            "http": partial(bench.measure, gateway, http),
            "mqtt": partial(bench.measure, gateway, load, gateway.mqtt_url()),
        }
        turns = bench.take_turns(LARGE_TURNS, sides)
    match = Match("MQTT, 240 KiB", bench.media, turns["mqtt"], "HTTP/1.1", turns["http"])
    return [match.rate(0.9), match.cpu()]


def _small(bench: Bench) -> list[Row]:
    load = _pipelined(bench, OURS)
    with scratch(bench.disk) as folder, mosquitto(folder) as broker:
        turns = _take_turns(bench, bench.media, load, {broker: _pipelined(bench, OF_MOSQUITTO)})
    match = Match(SMALL, bench.media, turns[None], f"Mosquitto {broker.version}", turns[broker])
    return [match.rate(1.5), match.cpu()]


def _synced(bench: Bench) -> list[Row]:
    load, work = _pipelined(bench, OURS), f"{SMALL}, synced"
    with ExitStack() as running:
        folder = running.enter_context(scratch(bench.disk))
        plain = running.enter_context(mosquitto(folder))
        loads, durable = {plain: _pipelined(bench, OF_MOSQUITTO)}, None
        if RabbitMq.is_installed():
            durable = running.enter_context(rabbitmq(folder))
            loads[durable] = _pipelined(bench, OF_RABBITMQ)
        else:
            say("RabbitMQ is missing, which takes micromamba. The goal is Mosquitto's rate instead")
        turns = _take_turns(bench, "file", load, loads)
        if durable:
            durable.require_queued(_total(bench, loads[durable]))

    of_plain = Match(work, "file", turns[None], f"Mosquitto {plain.version}", turns[plain])
    if not durable:
        return [of_plain.rate(1), of_plain.p99()]
    against = f"RabbitMQ {durable.version}, quorum queue"
    of_durable = Match(work, "file", turns[None], against, turns[durable])
    return [of_durable.rate(3), of_durable.p99(), of_plain.rate()]


def _pipelined(bench: Bench, count: int) -> Load:
    return Load(bench.count(count), size=440, flags=("--mqtt", "--in-flight=32"))


def _total(bench: Bench, load: Load) -> int:
    return (load.count + load.warm_up().count) * bench.turns(SMALL_TURNS)


def _take_turns(
    bench: Bench, media: str, load: Load, brokers: dict[Peer, Load]
) -> dict[Peer | None, list[Turn]]:
    """The turns of each broker, and under `None` those of a gateway."""
    with bench.gateway(log_size(*[load] * bench.turns(SMALL_TURNS)), LISTEN, media) as gateway:

        def turn(server: Server, load: Load, url: str) -> Turn:
            measured = bench.measure(server, load, url)
            # What a server puts off must not fall into the next side's turn.
            server.settle()
            return measured

        sides: dict[Peer | None, partial[Turn]] = {
            broker: partial(turn, broker, theirs, broker.url) for broker, theirs in brokers.items()
        }
        sides[None] = partial(turn, gateway, load, gateway.mqtt_url())
        turns = bench.take_turns(SMALL_TURNS, sides)
        _require_stored(gateway, _total(bench, load))
    return turns


def _require_stored(gateway: Gateway, blobs: int) -> None:
    stored = gateway.status()["backlog_records"]
    require(stored == blobs, f"the gateway acknowledged {blobs} blobs, and its log has {stored}")


def _idle(bench: Bench) -> list[Row]:
    wanted = bench.count(IDLE_CONNECTIONS)
    room = int(shutil.disk_usage(bench.memory).free * 0.75) // BLOB
    count = min(wanted, most_connections() // 1000 * 1000, room // 1000 * 1000)
    require(count > 0, f"idle connections need a higher `ulimit -Hn`, or room in {bench.memory}")
    with bench.gateway(log_size(Load(count)), LISTEN) as gateway:
        before, protocol = gateway.anonymous_mib(), Protocol(_connect_and_head, _require_puback)
        memory = memory_with_idle(gateway, gateway.mqtt_url(), protocol, count)
        _require_stored(gateway, count)

    def row(work: str, mib: float, goal: Goal | None) -> Row:
        return Row(work, bench.media, "anonymous MiB", [mib], goal)

    work, goal = f"memory with {count:,} idle MQTT connections", Goal(most=500)
    if count == wanted:
        return [row(work, memory, goal)]
    say(
        f"This host allows only {count:,} connections, so the memory for {wanted:,} is "
        f"extrapolated. They need `ulimit -Hn` at 52000, and 16 GiB free in {bench.memory.parent}"
    )
    # It errs on the high side: the buffers of one wave are scaled up too.
    estimate = before + (memory - before) * wanted / count
    return [row(work, memory, None), row(f"the same, extrapolated to {wanted:,}", estimate, goal)]


def _connect_and_head(vehicle: str) -> bytes:
    """A CONNECT of version 5, and a PUBLISH of QoS 1 up to its payload."""
    version, clean_start, no_properties = b"\x05", b"\x02", b"\x00"
    keep_alive, packet_id = (600).to_bytes(2), (1).to_bytes(2)
    connect = _text("MQTT") + version + clean_start + keep_alive + no_properties + _text(vehicle)
    publish = _text(f"v1/vehicles/{vehicle}") + packet_id + no_properties
    return _header(0x10, len(connect)) + connect + _header(0x32, len(publish) + BLOB) + publish


def _text(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


def _header(kind: int, length: int) -> bytes:
    header = bytearray([kind])
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes(header) + bytes([length])


def _require_puback(connection: socket.socket) -> None:
    with connection.makefile("rb") as answers:
        # A CONNACK and a PUBACK, each with the place of its reason code. Both are short.
        for kind, reason in ((b"\x20", slice(1, 2)), (b"\x40", slice(2, 3))):
            header = answers.read(2)
            rest = answers.read(int.from_bytes(header[1:]))
            is_success = header[:1] == kind and not any(rest[reason])
            require(is_success, f"a publish got the answer {header + rest!r}")
