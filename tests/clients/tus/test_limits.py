"""The number and the bytes of uploads are bounded, for each vehicle and for the gateway."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_for
from support.gateway import Serve
from support.http import Answer
from support.tus import acknowledged

from .rig import Car, fixed_port, wait_until_nothing_is_staged

MIB = 2**20


def assert_come_back_later(answer: Answer, status: int) -> None:
    assert answer.status == status, answer
    assert int(answer.headers["retry-after"]) >= 1
    assert "upload-offset" not in answer.headers


def test_a_vehicle_has_at_most_32_unfinished_uploads(serve: Serve) -> None:
    flags = fixed_port()
    car = Car(serve(*flags))
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(car.uploads.post, [4] * 40))
    assert sorted(it.status for it in answers) == [201] * 32 + [429] * 8
    assert car.gateway.refusals("too_many_uploads") == 8
    first, second, *_ = (car.uploads.upload_in(it) for it in answers if it.status == 201)

    car.gateway = serve(*flags, replacing=car.gateway)
    assert_come_back_later(car.uploads.post(4), 429)
    assert Car(car.gateway).uploads.post(4).status == 201
    first.finish(b"blob")
    second.ask("DELETE")
    assert [car.uploads.post(4).status for _ in range(3)] == [201, 201, 429]


def test_a_vehicle_has_a_quarter_of_staging_unless_it_has_one_upload(
    serve: Serve, store: tuple[str, str]
) -> None:
    gateway = serve(*store, "--staging-size", "16MiB")
    car, van = Car(gateway).uploads, Car(gateway).uploads
    assert car.ask("OPTIONS").headers["tus-max-size"] == str(16 * MIB)
    assert car.post(16 * MIB + 1).status == 413
    assert [car.post(it).status for it in (3 * MIB, MIB + 1, MIB, 1)] == [201, 429, 201, 429]
    assert [van.post(it).status for it in (6 * MIB, 1)] == [201, 429]


def test_an_upload_of_the_advertised_size_is_taken(serve: Serve, store: tuple[str, str]) -> None:
    car = Car(serve(*store, "--staging-size", "4MiB"))
    blob = bytes(int(car.uploads.ask("OPTIONS").headers["tus-max-size"]))
    upload = car.uploads.create(len(blob), first=blob[:-1000])
    car.assert_arrived((upload.finish(blob), blob))


def test_unfinished_uploads_leave_half_of_staging_to_other_blobs(
    serve: Serve, store: tuple[str, str], large: bytes
) -> None:
    gateway = serve(*store, "--staging-size", "16MiB")
    blob, cars = bytes(3 * MIB), [Car(gateway) for _ in range(3)]
    uploads = [car.uploads.create(len(blob), first=blob[:-1]) for car in cars]
    late = Car(gateway)
    assert_come_back_later(late.uploads.post(len(blob)), 503)
    late.assert_arrived((late.send("PUT", large).json()["id"], large))
    cars[0].assert_arrived((uploads[0].finish(blob), blob))
    assert late.uploads.post(len(blob)).status == 201


@pytest.mark.full
def test_a_silent_upload_loses_its_reservation_and_goes_on_once_there_is_room(
    serve: Serve, store: tuple[str, str], large: bytes
) -> None:
    car = Car(serve(*store, "--staging-size", "8MiB"))
    car.gateway.steer("pause")
    upload, van = car.uploads.create(len(large), first=large[:1000]), Car(car.gateway)
    assert [van.send("PUT", large).status for _ in range(2)] == [202, 503]
    wait_for("the reservation to lapse", lambda: van.send("PUT", large).status == 202)
    assert_come_back_later(upload.patch(1000, large[1000:]), 503)
    assert car.gateway.refusals("staging_full") >= 2
    car.gateway.steer("resume")
    wait_for("room", lambda: car.gateway.status()["staging_disk_bytes"] < MIB)
    car.assert_arrived((upload.finish(large), large))


@pytest.mark.parametrize(
    ("stored", "method"), [(False, "HEAD"), pytest.param(True, "PATCH", marks=pytest.mark.full)]
)
def test_an_upload_that_found_the_log_full_is_finished_later(
    stored: bool, method: str, serve: Serve, store: tuple[str, str], blob: bytes
) -> None:
    flags = (*fixed_port(), *((*store, "--max-inline", "900KB") if stored else ()))
    car, blob = Car(serve(*flags)), blob * 4
    upload = car.uploads.create(len(blob))
    car.gateway.fill_log()
    assert_come_back_later(upload.patch(0, blob), 503)
    # tus-js-client gives an upload up on any other refusal of a HEAD.
    assert_come_back_later(upload.ask("HEAD"), 423)

    car.gateway = serve(*flags, replacing=car.gateway)
    car.gateway.steer("resume")
    car.assert_arrived()

    def finished() -> Answer | None:
        answer = upload.ask("HEAD") if method == "HEAD" else upload.patch(len(blob), b"")
        return answer if "retry-after" not in answer.headers else None

    car.assert_arrived((acknowledged(wait_for("room", finished), len(blob)), blob))
    wait_until_nothing_is_staged(car.gateway)


def test_only_the_post_counts_toward_the_rate(serve: Serve) -> None:
    car = Car(serve("--vehicle-rate", "1/min"))
    upload = car.uploads.create(8)
    answers = (car.uploads.post(8) for _ in range(10))
    assert_come_back_later(next(it for it in answers if it.status != 201), 429)
    assert [upload.patch(offset, b"x").status for offset in range(7)] == [204] * 7
    car.assert_arrived((upload.finish(b"x" * 8), b"x" * 8))
    assert upload.ask("DELETE").status == 204


@pytest.mark.full
def test_a_gateway_has_at_most_10000_unfinished_uploads(serve: Serve) -> None:
    flags = fixed_port()
    gateway = serve(*flags)
    with ThreadPoolExecutor(8) as threads:
        uploads = list(threads.map(lambda _: Car(gateway).uploads.create(4), range(10_000)))
    assert_come_back_later(Car(gateway).uploads.post(4), 503)
    gateway = serve(*flags, replacing=gateway)
    assert gateway.status()["resumable_uploads"] == 10_000
    uploads[0].finish(b"blob")
    assert [Car(gateway).uploads.post(4).status for _ in range(2)] == [201, 503]
