"""A full spill gives up what the store has, and gets it back when it is due."""

import os

from store.blobs import MIB, Blob, offer, post
from store.commands import kill
from store.modes import AT_LEAST_ONCE_FIRST
from store.moto_server import Moto
from store.topics import set_limit
from support import wait_for
from support.gateway import Gateway
from support.http import ask

from .site import BOTH_SERVERS, NO_KAFKA, Site, log_of, wait_for_copies

RING, SPILL, BLOB = 16 * MIB, 8 * MIB, 900_000
SMALL_SPILL = ("--spill-size", str(SPILL))


def pour(gateway: Gateway, total: int) -> list[Blob]:
    """Posts that many bytes. A vehicle tries again while the store is behind."""

    def post_one(vehicle: str) -> Blob:
        content = os.urandom(BLOB)
        answer = wait_for(
            "room", lambda: it if (it := offer(gateway, content, vehicle)).status == 202 else None
        )
        assert gateway.status()["spill_disk_bytes"] <= SPILL
        return Blob.of(answer.json()["id"], vehicle, content)

    acked = [post_one(f"car-{number % 4}") for number in range(total // BLOB + 1)]
    wait_for_copies(gateway)
    return acked


@BOTH_SERVERS
@AT_LEAST_ONCE_FIRST
def test_an_outage_of_five_times_the_ring_and_the_spill(site: Site, delivery: str) -> None:
    flags = (*SMALL_SPILL, "--delivery", delivery)
    gateway = site.start(*NO_KAFKA, *flags)
    acked = pour(gateway, 2 * (RING + SPILL))
    gateway = site.start(*NO_KAFKA, *flags, replacing=gateway)
    acked += pour(gateway, 3 * (RING + SPILL))
    status = gateway.status()
    assert status["replica_bytes"] > status["backlog_bytes"] > 5 * (RING + SPILL)

    gateway = site.start(*flags, replacing=gateway)
    gateway.records()
    site.expect(acked)
    site.wait_for_empty_bucket()
    status = gateway.status()
    assert (status["damaged_records"], status["replica_bytes"]) == (0, 0)


def test_without_the_store_the_spill_keeps_all_and_the_lane_waits(site: Site, moto: Moto) -> None:
    gateway = site.start(*NO_KAFKA, *SMALL_SPILL)
    acked = pour(gateway, RING + SPILL)
    moto.set_fault("refusing")
    while (answer := offer(gateway, content := os.urandom(BLOB))).status == 202:
        acked.append(Blob.of(answer.json()["id"], "car", content))
        assert gateway.status()["unreplicated_bytes"] <= RING + SPILL

    gateway = site.start(*SMALL_SPILL, replacing=gateway)
    wait_for(
        "the cause", lambda: "AccessDenied" in (gateway.status()["lanes"][0]["last_error"] or "")
    )
    assert (
        "not held"
        in site.pmgate.run(
            "lane", "give-up-spill", site.topic, "--admin", f"http://{gateway.admin}", exits=1
        ).errors
    )
    moto.set_fault(None)
    gateway.records()
    site.expect(acked)


def test_a_start_while_the_store_is_away_still_spills(site: Site, moto: Moto) -> None:
    gateway = site.start(*NO_KAFKA, *SMALL_SPILL)
    pour(gateway, 2 * RING)
    moto.set_fault("refusing")
    wait_for("a full ring", lambda: offer(gateway, bytes(BLOB)).status == 503)
    kill(gateway)
    # As when the cursor has reached what has overflowed.
    min(gateway.state_dir.glob("spill/*.seg")).unlink()
    # The log has work for its spiller well before the replica starts.
    slow_start = "log-opened=sleep(300)"
    gateway = site.start(*NO_KAFKA, "--spill-size", "1GiB", faults=slow_start, replacing=gateway)
    for _ in range(2 * RING // BLOB):
        wait_for("room", lambda: offer(gateway, bytes(BLOB)).status == 202)
    assert "are missing" not in gateway.output.read_text()


def test_a_start_spills_to_finish_a_replay_that_was_cut_off(site: Site) -> None:
    set_limit(site.broker, site.topic, 2000)
    gateway = site.start("--spill-size", "0")
    post(gateway, 5000)
    wait_for("the blob to be parked", lambda: gateway.status()["parked_records"])
    gateway.fill_log()
    kill(gateway)
    [parked] = gateway.state_dir.glob("parked/*.parked")
    parked.rename(parked.with_suffix(f".{1:016x}.replaying"))

    gateway = site.start(*NO_KAFKA, "--spill-size", "1GiB", replacing=gateway)
    assert gateway.status()["parked_records"] == 0
    wait_for("the spill", lambda: gateway.status()["spilled_bytes"])


def test_an_origin_passes_what_a_rescuer_has_delivered_and_deleted(site: Site) -> None:
    flags = (*SMALL_SPILL, "--delivery", "exactly-once")
    gateway = site.start(*NO_KAFKA, *flags)
    log, acked = log_of(gateway), pour(gateway, 2 * RING)
    site.rescue(log)
    assert not site.objects()
    acked += pour(gateway, RING)

    gateway = site.start(*flags, replacing=gateway)
    gateway.records()
    site.expect(acked)
    assert gateway.status()["damaged_records"] == 0


def test_an_object_that_is_missing_holds_its_lane_and_costs_only_its_blobs(site: Site) -> None:
    gateway = site.start(*NO_KAFKA, *SMALL_SPILL)
    acked = pour(gateway, 3 * RING)
    kill(gateway)

    def serials(name: str) -> set[int]:
        first, end = name.rsplit("/")[-1].split("-")[2:4]
        return set(range(int(first, 16), int(end, 16)))

    local = set[int]().union(*(serials(it.name) for it in gateway.state_dir.glob("spill/*.seg")))
    [name] = [it for it in site.objects() if len(acked) // 3 in serials(it)]
    spilled = range(max(local))
    lost = {serial for serial in serials(name) - local if serial in spilled}
    assert lost
    site.bucket.delete(name)

    gateway = site.start(*SMALL_SPILL, replacing=gateway)
    wait_for("the lane to be held", lambda: gateway.status()["lanes"][0]["state"] == "held")

    def give_up() -> bool:
        """A segment that the spill has kept can part the object's blobs into two gaps."""
        ask(gateway.admin, "POST", f"/v1/lanes/{site.topic}/give-up-spill")
        return bool(gateway.status()["backlog_records"] == 0)

    wait_for("an empty backlog", give_up)
    site.expect([blob for serial, blob in enumerate(acked) if serial not in lost])
    assert gateway.status()["damaged_records"] == len(lost)
