"""A gateway is lost, or only seems to be, and others deliver its replica."""

import json
import signal
from pathlib import Path

import pytest

from store.blobs import LARGE, PART, Blob, post
from store.commands import kill, stop
from store.modes import BOTH_MODES, EXACTLY_ONCE_FIRST
from store.moto_server import Moto
from store.topics import set_limit
from support import TIMEOUT, wait_for
from support.gateway import Gateway
from support.http import ask

from .site import (
    BOTH_SERVERS,
    NO_KAFKA,
    REPLICATED,
    Site,
    fleet,
    log_of,
    lose,
    post_replicated,
    wait_for_copies,
)

SLOWLY = ("--forward-rate", "500KB/s")


def with_backlog(site: Site, delivery: str, count: int = 100) -> tuple[Gateway, str, list[Blob]]:
    """A gateway without Kafka, whose store has `count` blobs of 30 KB in ten segments or more."""
    origin = site.start(*NO_KAFKA, "--delivery", delivery)
    acked = [
        (post_replicated if (number + 1) % (count // 10) == 0 else post)(
            origin, 30_000, f"car-{number % 3}"
        )
        for number in range(count)
    ]
    return origin, log_of(origin), acked


@BOTH_SERVERS
@EXACTLY_ONCE_FIRST
def test_another_gateway_delivers_a_lost_one_unaided(site: Site, delivery: str) -> None:
    common = (*site.with_blob_store, "--delivery", delivery, "--rescue-after", "15s")
    origin = site.start(*NO_KAFKA, *REPLICATED, "--log-size", "256MiB", *common)
    log, others = log_of(origin), [site.start(*common) for _ in range(2)]
    with fleet(origin, [100, 100, 2000, 2000, 240_000, 240_000, LARGE]) as acked:
        wait_for("a load", lambda: len(acked) > 100 and LARGE in {it.size for it in acked})
        lose(origin)

    rescued = f"rescued the log {log}"
    wait_for("the rescue", lambda: any(rescued in it.output.read_text() for it in others))
    site.expect(acked, delivery)
    assert not site.objects(".seg")
    statuses = [other.status() for other in others]
    assert sum(it["rescued_records"] for it in statuses) == len(site.in_kafka())
    assert [(it["rescue_lost_records"], it["rescue_error"]) for it in statuses] == [(0, None)] * 2


@BOTH_SERVERS
@BOTH_MODES
def test_the_origin_comes_back_in_the_middle_of_the_rescue(
    site: Site, delivery: str, tmp_path: Path
) -> None:
    origin, log, acked = with_backlog(site, delivery)
    kill(origin)
    command = site.rescue_command(log, "--json", *SLOWLY)
    with site.pmgate.running(*command, env=site.bucket.env, output=tmp_path / "out") as rescuer:
        wait_for("the rescue to begin", site.in_kafka)
        origin = site.start("--delivery", delivery, *SLOWLY, replacing=origin)
        acked += [post_replicated(origin, 100, f"car-{number}") for number in range(3)]
        assert rescuer.wait(TIMEOUT) == 0
    origin.records()
    site.expect(acked, delivery)
    site.wait_for_empty_bucket()
    report = json.loads((tmp_path / "out").read_text())
    assert (report["delivered_records"] > 0, report["lost_records"]) == (True, 0)
    assert origin.status()["delivered_records"] >= 3


@EXACTLY_ONCE_FIRST
def test_the_origin_lives_and_is_cut_off_from_the_store(
    site: Site, moto: Moto, delivery: str, tmp_path: Path
) -> None:
    origin, log, acked = with_backlog(site, delivery)
    moto.set_fault("refusing")
    origin = site.start("--delivery", delivery, *SLOWLY, replacing=origin)
    env = site.bucket.env | {"AWS_ENDPOINT_URL": site.bucket.endpoint_of_tests}
    command = site.rescue_command(log, *SLOWLY)
    with site.pmgate.running(*command, env=env, output=tmp_path / "out") as rescuer:
        with fleet(origin, [100]) as later:
            assert rescuer.wait(TIMEOUT) == 0
        origin.records()
    site.expect(acked + later, delivery)
    assert not site.objects()


@pytest.mark.parametrize("delivery", [pytest.param("exactly-once", marks=pytest.mark.full)])
def test_a_rescuer_that_froze_wakes_beside_its_successor(
    site: Site, delivery: str, tmp_path: Path
) -> None:
    origin, log, acked = with_backlog(site, delivery, 200)
    lose(origin)
    command, env = site.rescue_command(log, *SLOWLY), site.bucket.env
    with site.pmgate.running(*command, env=env, output=tmp_path / "first") as first:
        wait_for("the rescue to begin", site.in_kafka)
        first.send_signal(signal.SIGSTOP)
        with site.pmgate.running(*command, env=env, output=tmp_path / "second") as second:
            wait_for(
                "a second claim", lambda: f"replicas/claims/{log}/{2:010}" in site.bucket.names()
            )
            before = len(site.in_kafka())
            wait_for("the successor to deliver", lambda: len(site.in_kafka()) > before)
            first.send_signal(signal.SIGCONT)
            assert (first.wait(TIMEOUT), second.wait(TIMEOUT)) == (0, 0)
    site.expect(acked)
    assert not site.objects()


@pytest.mark.full
@pytest.mark.parametrize("point", ["rescue-delivered", "rescue-noted"])
@BOTH_MODES
def test_a_rescuer_that_is_killed_is_followed_by_another(
    site: Site, delivery: str, point: str
) -> None:
    origin, log, acked = with_backlog(site, delivery)
    lose(origin)
    site.rescue(log, *SLOWLY, faults=f"{point}=return", exits=-signal.SIGKILL)
    assert site.rescue(log).json()["lost_records"] == 0
    site.expect(acked, delivery)
    assert not site.objects()


@pytest.mark.full
def test_a_gateway_that_lives_is_not_rescued_and_one_that_wakes_ends_its_rescue(site: Site) -> None:
    origin, log, acked = with_backlog(site, "exactly-once")
    other = site.start("--rescue-after", "15s", "--forward-rate", "50KB/s")
    first = site.logs()[log]["last_seen"]
    wait_for("five heartbeats", lambda: site.logs()[log]["last_seen"] >= first + 25_000)
    assert not site.in_kafka()

    origin.process.send_signal(signal.SIGSTOP)
    wait_for("the rescue", lambda: other.status()["rescuing"] == [log] and site.in_kafka())
    origin.process.send_signal(signal.SIGCONT)
    wait_for("its end", lambda: "is alive again" in other.output.read_text())
    site.start("--delivery", "exactly-once", replacing=origin).records()
    site.expect(acked)


def test_the_list_and_a_rescue_follow_what_kafka_has_and_where_lanes_lead(site: Site) -> None:
    second, elsewhere = site.broker.create_topic(), site.broker.create_topic()
    flags = ("--route", f"video={second}", *site.with_blob_store)
    origin = site.start(*flags, "--replicate-after", "1min")
    log, early = log_of(origin), post_replicated(origin, 10)
    stop(origin)
    assert (site.logs()[log]["backlog_records"], site.objects()) == (0, [])

    origin = site.start(*flags, *NO_KAFKA, replacing=origin)
    site.pmgate.steer(origin, "lane", "redirect", second, elsewhere)
    acked = [post(origin, size) for size in (10, 2 * PART + 1, 10)]
    video = post(origin, 10, "car/video")._replace(vehicle="car")
    wait_for_copies(origin)
    wait_for("the redirect", lambda: elsewhere.encode() in site.bucket.read(f"replicas/logs/{log}"))
    lose(origin)
    listed = site.logs()[log]
    assert (listed["backlog_records"], listed["rescuer"]) == (4, None)
    assert listed["backlog_bytes"] > 2 * PART
    assert log in site.pmgate.run(*site.rescue_command(), env=site.bucket.env).text

    assert "need --blob-store" in site.rescue(log, exits=1).errors
    assert site.rescue(log.upper(), *site.with_blob_store).json()["delivered_records"] == 4
    assert (site.in_kafka(), site.in_kafka(elsewhere)) == ([early, *acked], [video])
    assert (site.rescue(log).json()["delivered_records"], site.objects()) == (0, [])


@EXACTLY_ONCE_FIRST
def test_parked_blobs_outlive_their_machine(site: Site, delivery: str) -> None:
    set_limit(site.broker, site.topic, 2000)
    origin = site.start("--delivery", delivery)
    log, parked = log_of(origin), [post_replicated(origin, 5000)]
    wait_for("the parked file's copy", lambda: site.objects(".parked"))
    origin = site.start("--delivery", delivery, *NO_KAFKA, replacing=origin)
    parked.append(post_replicated(origin, 5000))
    small = post_replicated(origin, 10)
    lose(origin)
    assert "still has 2 parked blobs" in site.rescue(log, exits=1).errors
    site.expect([small], delivery)

    heir = site.start()
    wait_for("its heartbeat", lambda: log_of(heir) in site.logs())
    assert site.rescue(log, "--parked-to", log_of(heir)).json()["parked_records"] == 0
    set_limit(site.broker, site.topic, 1_000_000)
    heir = site.start(replacing=heir)
    wait_for("the adoption", lambda: heir.status()["parked_records"] == 2)
    assert ask(heir.admin, "POST", f"/v1/parked/{parked[0].id}/replay").status == 204
    assert ask(heir.admin, "DELETE", f"/v1/parked/{parked[1].id}").status == 204
    site.expect([small, parked[0]], delivery)
    site.wait_for_empty_bucket()


def test_a_blob_that_was_parked_while_the_store_was_away_is_not_passed(
    site: Site, moto: Moto
) -> None:
    set_limit(site.broker, site.topic, 2000)
    origin = site.start("--delivery", "exactly-once", *NO_KAFKA)
    log, refused, small = log_of(origin), post_replicated(origin, 5000), post_replicated(origin, 10)
    moto.set_fault("refusing")
    origin = site.start("--delivery", "exactly-once", replacing=origin)
    origin.records()
    lose(origin)
    moto.set_fault(None)

    assert site.rescue(log, exits=1).json()["delivered_records"] == 0
    assert [Path(name).name for name in site.objects()] == [f"{refused.id}.parked"]
    site.expect([small])


def test_a_rescue_during_a_rewind_repeats_no_new_blob(site: Site) -> None:
    origin = site.start("--delivery", "exactly-once")
    log, acked = log_of(origin), [post_replicated(origin, 10) for _ in range(3)]
    origin.records()
    origin.steer("pause")
    site.pmgate.steer(origin, "lane", "rewind", site.topic, "--since", "1h")
    new = [post_replicated(origin, 10) for _ in range(3)]
    kill(origin)
    site.rescue(log)

    origin = site.start("--delivery", "exactly-once", replacing=origin)
    new.append(post_replicated(origin, 10))
    origin.records()
    site.expect(acked + new, "at-least-once")
    assert [blob for blob in site.in_kafka() if blob in new] == new
    assert "its rewind ends unfinished" in origin.output.read_text()


@pytest.mark.full
def test_all_silent_logs_are_delivered_and_no_other(site: Site) -> None:
    *lost, alive = (site.start(*NO_KAFKA) for _ in range(3))
    acked = [post_replicated(origin, 10, f"car-{number}") for number, origin in enumerate(lost)]
    post_replicated(alive, 10)
    logs = [log_of(origin) for origin in lost]
    for origin in lost:
        lose(origin)
    output = site.pmgate.run(*site.rescue_command("--all"), env=site.bucket.env)
    assert all(f"Delivered 1 blob, 10 B, of the log {log}" in output.text for log in logs)
    assert sorted(site.in_kafka()) == sorted(acked)


def test_a_wrong_command_names_its_cause(site: Site, moto: Moto) -> None:
    assert "--replica-store" in site.pmgate.run("rescue", exits=2).errors
    assert "32 hexadecimal" in site.rescue("../logs", exits=2).errors
    unmounted = ("--all", "--replica-store", "file:///proc/unmounted")
    assert "check its mount" in site.pmgate.run("rescue", *unmounted, exits=2).errors
    assert "has no log" in site.rescue("0" * 32, exits=1).errors
    moto.set_fault("refusing")
    assert "AccessDenied" in site.rescue(exits=1).errors
