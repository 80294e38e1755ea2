"""A damaged or missing object is reported, and costs only its blobs."""

from collections.abc import Callable

import pytest

from store.blobs import LARGE, post
from store.commands import kill, stop
from support import wait_for

from .site import NO_KAFKA, Site, log_of, lose, post_replicated

Spoil = Callable[[bytes], bytes | None]


def flip(offset: int) -> Spoil:
    return lambda it: it[:offset] + bytes([it[offset] ^ 1]) + it[offset + 1 :]


def spoil(site: Site, name: str, change: Spoil) -> None:
    if (changed := change(site.bucket.read(name))) is None:
        site.bucket.delete(name)
    else:
        site.bucket.write(name, changed)


SPOILS: dict[str, Spoil] = {
    "missing": lambda _: None,
    "preface": flip(20),
    "header": flip(520),
    "payload": flip(1000),
    "cut off": lambda it: it[:1000],
    "empty": lambda _: b"",
}


def test_each_kind_of_damage_at_each_place(site: Site) -> None:
    origin = site.start(*NO_KAFKA)
    log, acked = log_of(origin), [post_replicated(origin, 2000) for _ in range(13)]
    heartbeat = f"replicas/logs/{log}"
    wait_for("a heartbeat that counts all", lambda: b'"copied":13' in site.bucket.read(heartbeat))
    lose(origin)
    segments = site.objects()
    assert len(segments) == 13
    for name, change in zip(segments[::2], [*SPOILS.values(), SPOILS["missing"]], strict=True):
        spoil(site, name, change)

    output = site.rescue(log, exits=1)
    assert (output.json()["lost_records"], output.json()["delivered_records"]) == (7, 6)
    assert "7 blobs missing or damaged" in output.errors
    assert segments[6].rsplit("/")[-1] in output.errors
    assert site.in_kafka() == acked[1::2]
    assert segments[6].replace("/blobs/", "/damaged/") in site.bucket.names()
    assert (site.rescue(log).json()["lost_records"], site.objects()) == (0, [])


def test_damage_within_a_segment_costs_one_blob_and_a_lost_heartbeat_none(site: Site) -> None:
    origin = site.start(*NO_KAFKA, "--replicate-after", "1min")
    log, acked = log_of(origin), [post(origin, 10_000) for _ in range(3)]
    wait_for("a heartbeat", lambda: log in site.logs())
    stop(origin)
    [segment] = site.objects()
    spoil(site, segment, flip(15_000))
    spoil(site, f"replicas/logs/{log}", flip(30))
    output = site.rescue(log, exits=1)
    assert output.json()["lost_records"] == 1
    assert "this rescuer's --delivery at-least-once" in output.errors
    assert site.in_kafka() == [acked[0], acked[2]]


def test_a_large_blob_that_is_damaged_reaches_no_consumer(site: Site) -> None:
    origin = site.start(*NO_KAFKA, *site.with_blob_store)
    log, acked = log_of(origin), [post_replicated(origin, LARGE) for _ in range(4)]
    lose(origin)
    for name, kind in zip(site.objects(".staged"), ["missing", "payload", "cut off"], strict=False):
        spoil(site, name, SPOILS[kind])
    output = site.rescue(log, *site.with_blob_store, exits=1)
    assert all(blob.id in output.errors for blob in acked[:3])
    assert site.in_kafka() == acked[3:]
    assert not {blob.id for blob in acked[:3]} & site.bucket.names()


@pytest.mark.parametrize("rescuers", [1, pytest.param(2, marks=pytest.mark.full)])
def test_an_origin_that_returns_parks_what_the_store_has_lost(site: Site, rescuers: int) -> None:
    flags = ("--delivery", "exactly-once", *site.with_blob_store)
    origin = site.start(*NO_KAFKA, *flags)
    log, acked = log_of(origin), [post_replicated(origin, size) for size in (10, 10, LARGE, 10)]
    kill(origin)
    *segments, last = site.objects(".seg")
    for name in segments[1:]:
        site.bucket.delete(name)
    if rescuers == 2:
        # The first passes the loss, and commits nothing after it.
        content = site.bucket.read(last)
        site.bucket.delete(last)
        site.bucket.write(segments[2], b"")
        site.bucket.write(f"replicas/logs/{log}", b"")
        site.rescue(log, *flags, exits=1)
        site.bucket.write(last, content)
    site.rescue(log, *flags, exits=2 - rescuers)
    site.expect([acked[0], acked[3]])

    origin = site.start(*flags, replacing=origin)
    origin.records()
    assert origin.status()["parked_records"] == 2
    site.pmgate.steer(origin, "parked", "replay")
    site.expect([acked[0], acked[3], acked[1], acked[2]])


def test_an_origin_copies_again_what_the_store_has_lost(site: Site) -> None:
    origin = site.start(*NO_KAFKA)
    log, acked = log_of(origin), [post_replicated(origin, 2000) for _ in range(4)]
    kill(origin)
    spoil(site, site.objects()[1], SPOILS["cut off"])
    origin = site.start(*NO_KAFKA, replacing=origin)
    acked.append(post_replicated(origin, 2000))
    lose(origin)
    assert site.rescue(log).json()["lost_records"] == 0
    assert site.in_kafka() == acked
