"""`pmgate log export --delivered`, on a stopped log."""

import json
from pathlib import Path

import pytest

from store.blobs import LARGE, Blob, post
from store.commands import stop
from store.stores import Folder
from store.topics import limited_topic
from support import wait_for
from support.gateway import Serve
from support.kafka import Broker

from .tools import BULK, LAP, NARROW, Tools, deliver, park, post_many


def exported(folder: Path) -> list[tuple[Blob, str | None]]:
    """Each blob and its state, in the order of the files' names."""
    files = sorted(folder.glob("*.blob"))
    notes = {it: json.loads(it.with_suffix(".json").read_text()) for it in files}
    return [
        (Blob.of_file(note["id"], note["vehicle"], path), note.get("state"))
        for path, note in notes.items()
    ]


def as_state(state: str, blobs: list[Blob]) -> list[tuple[Blob, str]]:
    return [(blob, state) for blob in blobs]


@pytest.mark.full
def test_delivered_blobs_are_exported_only_when_asked_for_and_large_ones_are_counted(
    serve: Serve, tools: Tools, tmp_path: Path
) -> None:
    gateway = serve("--blob-store", Folder(tmp_path / "store").url)
    post(gateway, LARGE)
    delivered = deliver(gateway, 3)
    gateway.steer("pause")
    waiting = [post(gateway, 1000), post(gateway, LARGE)]
    stop(gateway)
    log = (gateway.state_dir / "log").read_bytes()

    tools.log(gateway, "export", "--out", tmp_path / "backlog")
    assert [blob for blob, _ in exported(tmp_path / "backlog")] == waiting

    summary = tools.log(
        gateway, "export", "--delivered", "--json", "--out", tmp_path / "all"
    ).json()
    expected = as_state("delivered", delivered) + as_state("waiting", waiting)
    assert exported(tmp_path / "all") == expected
    assert (summary["delivered_records"], summary["delivered_large_records"]) == (3, 1)
    is_unchanged = (gateway.state_dir / "log").read_bytes() == log
    assert is_unchanged


def test_a_parked_blob_is_exported_as_such_and_a_dropped_one_is_left_out(
    serve: Serve, tools: Tools, broker: Broker, tmp_path: Path
) -> None:
    gateway = serve(topic=limited_topic(broker, NARROW))
    parked, dropped = park(gateway), park(gateway)
    tools.steer(gateway, "parked", "drop", dropped.id)
    [delivered] = deliver(gateway, 1)
    stop(gateway)
    tools.log(gateway, "export", "--delivered", "--out", tmp_path)
    assert exported(tmp_path) == [(parked, "parked"), (delivered, "delivered")]


@pytest.mark.full
@pytest.mark.parametrize("media", ["file", "emulated"])
def test_a_lapped_ring_with_a_spill_gives_each_blob_once_and_in_order(
    serve: Serve, tools: Tools, tmp_path: Path, media: str
) -> None:
    gateway = serve("--media", media, "--spill-size=64MiB")
    delivered = deliver(gateway, LAP // 2, BULK)
    gateway.steer("pause")
    waiting = post_many(gateway, LAP * 2 // 3, BULK)
    wait_for("a spill", lambda: gateway.status()["spilled_bytes"])
    stop(gateway)

    summary = tools.log(gateway, "export", "--delivered", "--json", "--out", tmp_path).json()
    count = summary["delivered_records"]
    assert 0 < count < len(delivered)
    expected = as_state("delivered", delivered[-count:]) + as_state("waiting", waiting)
    assert exported(tmp_path) == expected
