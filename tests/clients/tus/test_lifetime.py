"""What becomes of an upload that is ended, forgotten, damaged, or outlives its gateway."""

import os
import time
from email.utils import parsedate_to_datetime

import pytest

from support import TIMEOUT, wait_for
from support.gateway import Serve
from support.http import Answer, ask
from support.tus import acknowledged, content_digest, metadata

from .rig import Car, fixed_port, wait_until_nothing_is_staged


def expiry(answer: Answer) -> float:
    assert answer.headers["upload-expires"].endswith(" GMT")
    return parsedate_to_datetime(answer.headers["upload-expires"]).timestamp()


def test_delete_ends_an_unfinished_upload_and_forgets_a_finished_one(
    serve: Serve, store: tuple[str, str], large: bytes
) -> None:
    flags = (*store, *fixed_port())
    car = Car(serve(*flags))
    car.gateway.steer("pause")
    unfinished = car.uploads.create(len(large), first=large[:1000])
    finished = car.uploads.create(len(large))
    blob_id = finished.finish(large)
    assert car.gateway.status()["resumable_uploads"] == 1
    for upload in unfinished, finished:
        assert [upload.ask("DELETE").status for _ in range(2)] == [204, 404]

    car.gateway = serve(*flags, replacing=car.gateway)
    for upload in unfinished, finished:
        assert upload.ask("HEAD").status == upload.patch(1000, b"more").status == 404
    car.gateway.steer("resume")
    car.assert_arrived((blob_id, large))
    wait_until_nothing_is_staged(car.gateway)


@pytest.mark.parametrize("stored", [True, pytest.param(False, marks=pytest.mark.full)])
def test_offsets_headers_and_acknowledgements_outlast_a_kill(
    stored: bool, serve: Serve, store: tuple[str, str], blob: bytes
) -> None:
    flags = (*fixed_port(), *((*store, "--max-inline", "100KB") if stored else ()))
    car = Car(serve(*flags))
    car.gateway.steer("pause")
    named = metadata(filename="a.mf4")
    empty = car.uploads.create(len(blob))
    begun = car.uploads.create(len(blob), named | content_digest(blob) | {"ce-id": "7"}, blob[:999])
    wrong = car.uploads.create(len(blob), content_digest(b"another"), blob[:999])
    finished = car.uploads.create(len(blob))
    finished_id = finished.finish(blob)

    car.gateway = serve(*flags, replacing=car.gateway)
    car.gateway.steer("resume")
    assert car.gateway.status()["resumable_uploads"] == 3
    assert (empty.offset(), begun.offset()) == (0, 999)
    assert begun.ask("HEAD").headers["upload-metadata"] == named["Upload-Metadata"]
    assert acknowledged(finished.ask("HEAD"), len(blob)) == finished_id
    assert wrong.patch(999, blob[999:]).status == 400
    ids = finished_id, begun.finish(blob), empty.finish(blob)
    headers = car.assert_arrived(*((it, blob) for it in ids))[1].headers
    assert (headers["pmgate-filename"], headers["ce_id"]) == ("a.mf4", "7")
    wait_until_nothing_is_staged(car.gateway)


@pytest.mark.parametrize(
    "damage",
    [
        "changed",
        *(
            pytest.param(it, marks=pytest.mark.full)
            for it in ("missing", "shortened", "garbled note")
        ),
    ],
)
def test_a_damaged_upload_is_never_delivered(damage: str, serve: Serve, blob: bytes) -> None:
    flags = fixed_port()
    car = Car(serve(*flags))
    upload = car.uploads.create(len(blob), first=blob[:100_000])
    car.gateway.process.kill()
    car.gateway.process.wait()
    [file] = car.gateway.staging()
    if damage == "missing":
        file.unlink()
    elif damage == "shortened":
        os.truncate(file, 50_000)
    elif damage == "changed":
        file.write_bytes(file.read_bytes().replace(blob[50_000:50_016], bytes(16)))
    else:
        for note in (car.gateway.state_dir / "uploads").iterdir():
            note.write_bytes(os.urandom(note.stat().st_size))

    car.gateway = serve(*flags, replacing=car.gateway)
    assert upload.patch(100_000, blob[100_000:]).status == 404
    assert upload.ask("HEAD").status == 404
    car.assert_arrived()
    wait_until_nothing_is_staged(car.gateway)


def test_an_upload_expires_a_day_after_its_latest_bytes_by_default(car: Car) -> None:
    created = car.uploads.post(8)
    for answer in created, car.uploads.upload_in(created).patch(0, b"some"):
        assert expiry(answer) == pytest.approx(time.time() + 24 * 3600, abs=TIMEOUT)


def test_only_new_bytes_put_off_the_expiry(serve: Serve) -> None:
    car = Car(serve("--upload-expiry", "2s"))
    busy, finished = car.uploads.create(100_000), car.uploads.create(4, first=b"blob")
    created = car.uploads.post(8, first=b"some")
    idle = car.uploads.upload_in(created)
    expiries: list[float] = []

    def only_busy_is_left() -> bool:
        expiries.append(expiry(busy.patch(len(expiries), b"x")))
        return idle.ask("HEAD").status == finished.ask("HEAD").status == 404

    wait_for("the expiry", only_busy_is_left)
    assert expiry(created) <= time.time() < expiries[-1]
    assert idle.patch(4, b"more").status == 404
    assert busy.offset() == len(expiries)
    assert busy.ask("DELETE").status == 204
    wait_until_nothing_is_staged(car.gateway)
    assert b"pmgate_expired_uploads_total 1\n" in ask(car.gateway.admin, "GET", "/metrics").body


@pytest.mark.full
def test_an_upload_that_nobody_asks_for_expires_across_a_restart(serve: Serve) -> None:
    flags = "--upload-expiry", "3s"
    car = Car(serve(*flags))
    car.uploads.create(8, first=b"some")
    car.uploads.create(4, first=b"blob")
    car.gateway = serve(*flags, replacing=car.gateway)
    wait_until_nothing_is_staged(car.gateway)
    wait_for("the notes to go", lambda: not list((car.gateway.state_dir / "uploads").iterdir()))


def test_a_drain_repeats_acknowledgements_and_waits_for_no_unfinished_upload(serve: Serve) -> None:
    car = Car(serve())
    car.gateway.steer("pause")
    unfinished, finished = car.uploads.create(8, first=b"some"), car.uploads.create(4)
    blob_id = finished.finish(b"blob")
    assert ask(car.gateway.admin, "POST", "/v1/drain").status == 202
    assert car.uploads.post(4).status == unfinished.patch(4, b"more").status == 503
    assert acknowledged(finished.ask("HEAD"), 4) == blob_id
    car.gateway.steer("resume")
    assert car.gateway.process.wait(TIMEOUT) == 0
    assert [it.blob for it in car.gateway.broker.read(car.gateway.topic)] == [b"blob"]


def test_a_drain_lets_a_patch_under_way_finish_its_upload(serve: Serve, blob: bytes) -> None:
    car = Car(serve())
    request = car.uploads.create(len(blob)).start_patch(0, len(blob), {"Expect": "100-continue"})
    request.wait_for_continue()
    request.send(blob[:1000])
    assert ask(car.gateway.admin, "POST", "/v1/drain").status == 202
    request.send(blob[1000:])
    blob_id = acknowledged(request.answer(), len(blob))
    assert car.gateway.process.wait(TIMEOUT) == 0
    [record] = car.gateway.broker.read(car.gateway.topic)
    assert record.headers["pmgate-id"] == blob_id


def test_a_finish_whose_note_the_disk_refuses_is_noted_later_unasked(serve: Serve) -> None:
    # The first three syncs are of the new note, the bytes and their note.
    car = Car(serve(faults="staging-sync=3*off->3*return"))
    upload = car.uploads.create(4)
    blob_id = acknowledged(upload.patch(0, b"blob"), 4)
    gateway = car.gateway
    wait_for("the note", lambda: gateway.status()["resumable_uploads"] == 0)
    assert "a fault point" in gateway.status()["staging_error"]
    assert acknowledged(upload.ask("HEAD"), 4) == blob_id
    car.assert_arrived((blob_id, b"blob"))
