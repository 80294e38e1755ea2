"""The core protocol, and the extensions creation, checksum and termination."""

import re
from dataclasses import replace

import pytest

from support.gateway import Gateway
from support.tus import BYTES, Headers, acknowledged, checksum, endpoint, metadata

from .rig import Car

NOT_NUMBERS = ["", "-1", "+4", "4.0", "0x4", "four", "4, 4"]


def test_options_says_what_the_gateway_speaks(gateways: dict[str, Gateway]) -> None:
    for name, largest in ("no store", 1_000_000), ("store", 2**30):
        uploads = Car(gateways[name]).uploads
        for resource in uploads, uploads.create(4):
            # A server must ignore the version here.
            answer = resource.ask("OPTIONS", headers={"Tus-Resumable": "0.2.2"})
            assert answer.status == 204
            assert answer.headers["tus-version"] == "1.0.0"
            assert answer.headers["tus-max-size"] == str(largest)
            assert answer.headers["tus-checksum-algorithm"] == "sha1,sha256,sha512"
            extensions = "creation,creation-with-upload,expiration,checksum,termination"
            assert answer.headers["tus-extension"] == extensions


def test_each_answer_has_the_offset_and_only_the_last_an_id(any_car: Car, blob: bytes) -> None:
    created = any_car.uploads.post(len(blob), metadata(filename="a.mf4", other="kept"))
    upload = any_car.uploads.upload_in(created)
    assert re.fullmatch(rf"{any_car.uploads.target}/[\w.~-]+", upload.target)
    fresh = upload.ask("HEAD")
    assert (fresh.status, fresh.headers["upload-offset"]) == (200, "0")
    assert fresh.headers["upload-length"] == str(len(blob))
    assert fresh.headers["upload-metadata"] == "filename YS5tZjQ=,other a2VwdA=="
    assert fresh.headers["cache-control"] == "no-store"

    answers = [upload.patch(0, blob[:1]), upload.patch(1, b""), upload.patch(1, blob[1:-1])]
    assert [it.status for it in answers] == [204] * 3
    assert [int(it.headers["upload-offset"]) for it in answers] == [1, 1, len(blob) - 1]
    assert not any("pmgate-id" in it.headers for it in (created, fresh, *answers))
    any_car.assert_arrived()

    any_car.assert_arrived((upload.finish(blob), blob))


def test_a_finished_upload_repeats_its_acknowledgement_and_takes_no_more(
    any_car: Car, blob: bytes
) -> None:
    upload = any_car.uploads.create(len(blob), metadata(filename="a.mf4"))
    blob_id = upload.finish(blob)
    head = upload.ask("HEAD")
    assert acknowledged(head, len(blob)) == blob_id
    assert head.headers["upload-length"] == str(len(blob))
    assert head.headers["upload-metadata"] == "filename YS5tZjQ="
    assert acknowledged(upload.patch(len(blob), b""), len(blob)) == blob_id
    assert upload.patch(0, blob).status == 409
    assert upload.patch(len(blob), b"more").status == 400
    any_car.assert_arrived((blob_id, blob))


def test_the_post_may_carry_the_first_bytes_or_all(any_car: Car, blob: bytes) -> None:
    begun = any_car.uploads.post(len(blob), first=blob[:1000])
    assert begun.headers["upload-offset"] == "1000"
    whole, tiny = any_car.uploads.post(len(blob), first=blob), any_car.uploads.post(1, first=b"\0")
    whole_id = acknowledged(whole, len(blob))
    assert acknowledged(any_car.uploads.upload_in(whole).ask("HEAD"), len(blob)) == whole_id
    # A blob takes its place in the order when its upload finishes.
    any_car.assert_arrived(
        (whole_id, blob),
        (acknowledged(tiny, 1), b"\0"),
        (any_car.send("POST", b"between").json()["id"], b"between"),
        (any_car.uploads.upload_in(begun).finish(blob), blob),
    )


@pytest.mark.parametrize(
    ("status", "headers", "first"),
    [
        *((400, {"Upload-Length": it}, b"") for it in [None, "0", *NOT_NUMBERS]),
        (400, {"Upload-Length": None, "Upload-Defer-Length": "1"}, b""),
        (400, {"Upload-Defer-Length": "1"}, b""),
        (400, {"Content-Digest": "sha-256=:short:"}, b""),
        (400, {"Idempotency-Key": "k" * 256}, b""),
        (400, {}, b"longer"),
        (400, {"Upload-Checksum": "md5 AAAAAAAAAAAAAAAAAAAAAA=="}, b"blob"),
        (412, {"Tus-Resumable": None}, b""),
        (412, {"Tus-Resumable": "0.2.2"}, b""),
        (413, {"Upload-Length": "1000001"}, b""),
        (413, {"Upload-Length": str(2**64 - 1)}, b""),
        (415, {"Content-Type": "application/octet-stream"}, b"blob"),
        (415, {"Content-Type": None}, b"blob"),
        (460, checksum(b"else"), b"blob"),
    ],
    ids=lambda it: str(it)[:60],
)
def test_a_bad_post_makes_no_upload(car: Car, status: int, headers: Headers, first: bytes) -> None:
    before = car.gateway.status()
    answer = car.uploads.post(4, headers, first)
    assert answer.status == answer.json()["status"] == status
    assert status != 412 or answer.headers["tus-version"] == "1.0.0"
    # tuspy takes any answer with a location for a success.
    assert "location" not in answer.headers
    for figure in "resumable_uploads", "accepted_records":
        assert car.gateway.status()[figure] == before[figure]


@pytest.mark.parametrize(
    ("status", "headers", "piece"),
    [
        *((400, {"Upload-Offset": it}, b"more") for it in [None, *NOT_NUMBERS]),
        (400, {}, b"too much"),
        (400, {"Upload-Checksum": "md5 AAAAAAAAAAAAAAAAAAAAAA=="}, b"more"),
        (400, {"Upload-Checksum": "sha1"}, b"more"),
        (400, {"Upload-Checksum": "sha1 !!!!"}, b"more"),
        *((409, {"Upload-Offset": it}, b"m") for it in ["0", "3", "5", str(2**64 - 1)]),
        (412, {"Tus-Resumable": None}, b"more"),
        (412, {"Tus-Resumable": "1.0.1"}, b"more"),
        (415, {"Content-Type": "application/octet-stream"}, b"more"),
        (415, {"Content-Type": None}, b"more"),
        (460, checksum(b"else"), b"mo"),
        (460, checksum(b"else", "sha256"), b"more"),
        (460, checksum(b"else", "sha512"), b"more"),
    ],
    ids=str,
)
def test_a_bad_patch_changes_nothing(car: Car, status: int, headers: Headers, piece: bytes) -> None:
    upload = car.uploads.create(8, first=b"some")
    answer = upload.patch(4, piece, headers)
    assert answer.status == answer.json()["status"] == status
    assert upload.offset() == 4


@pytest.mark.parametrize("algorithm", ["sha1", "sha256", "sha512"])
def test_a_checksum_lets_only_the_right_bytes_in(algorithm: str, any_car: Car, blob: bytes) -> None:
    first, rest = blob[:100_000], blob[100_000:]
    upload = any_car.uploads.create(len(blob), checksum(first, algorithm), first)
    assert upload.patch(len(first), rest[::-1], checksum(rest, algorithm)).status == 460
    last = upload.patch(len(first), rest, checksum(rest, algorithm))
    any_car.assert_arrived((acknowledged(last, len(blob)), blob))


def test_a_body_without_a_length_is_held_to_the_length_of_the_upload(car: Car) -> None:
    upload = car.uploads.create(8)

    def chunked(offset: int, *pieces: bytes) -> int:
        request = upload.start_patch(offset, 0, {"Transfer-Encoding": "chunked"})
        request.send(b"".join(b"%x\r\n%s\r\n" % (len(it), it) for it in (*pieces, b"")))
        return request.answer().status

    assert chunked(0, b"so", b"me") == 204
    assert chunked(4, b"mo", b"re and more") == 400
    assert upload.offset() < 8
    car.assert_arrived((upload.finish(b"somemore"), b"somemore"))


def test_a_client_that_expects_a_100_gets_it_or_the_refusal(car: Car) -> None:
    upload = car.uploads.create(4)
    expect = {"Expect": "100-continue"}
    assert upload.start_patch(1, 2, expect).answer().status == 409
    request = upload.start_patch(0, 2, expect)
    request.wait_for_continue()
    request.send(b"so")
    assert request.answer().status == 204


def test_head_and_delete_need_the_version_too(car: Car) -> None:
    upload = car.uploads.create(4)
    for method in "HEAD", "DELETE":
        answer = upload.ask(method, headers={"Tus-Resumable": None})
        assert (answer.status, answer.headers["tus-version"]) == (412, "1.0.0")
    assert upload.offset() == 0


def test_an_upload_is_found_only_under_its_own_path(car: Car) -> None:
    upload = car.uploads.create(4)
    name = upload.target.rsplit("/", 1)[1]
    for target in [
        f"/v1/uploads/van/telemetry/{name}",
        f"/v1/uploads/{car.name}/unknown/{name}",
        *(f"{car.uploads.target}/{it}" for it in ("0" * len(name), name[:-1], "..%2Flog", "%00")),
    ]:
        stranger = replace(upload, target=target)
        for answer in stranger.ask("HEAD"), stranger.patch(0, b"blob"), stranger.ask("DELETE"):
            assert answer.status == 404, answer
            assert "upload-offset" not in answer.headers
    assert upload.offset() == 0
    assert car.gateway.refusals("unknown_upload") > 0


def test_a_post_needs_a_valid_vehicle_stream_and_ack(car: Car) -> None:
    address = car.gateway.address
    assert endpoint(address, stream="unknown").post(4).status == 404
    assert endpoint(address, vehicle="a%0Ab").post(4).status == 400
    assert endpoint(address, vehicle="v" * 129).post(4).status == 400
    assert endpoint(address, query="?ack=disk").post(4).status == 400


def test_the_stream_may_be_left_out(car: Car) -> None:
    upload = replace(car.uploads, target=f"/v1/uploads/{car.name}/").create(4)
    assert upload.target.startswith(f"{car.uploads.target}/")
    car.assert_arrived((upload.finish(b"blob"), b"blob"))


def test_a_location_keeps_a_vehicle_percent_encoded(car: Car) -> None:
    car.name = "Škoda 7/b?#%41"
    upload = endpoint(car.gateway.address, "%C5%A0koda%207%2Fb%3F%23%2541").create(4)
    car.assert_arrived((upload.finish(b"blob"), b"blob"))


def test_a_post_stands_for_the_method_that_it_names(car: Car) -> None:
    upload = car.uploads.create(8)

    def named(method: str) -> dict[str, str]:
        return {"X-HTTP-Method-Override": method}

    assert (
        upload.ask("POST", b"some", named("PATCH") | BYTES | {"Upload-Offset": "0"}).status == 204
    )
    assert upload.ask("POST", headers=named("HEAD")).headers["upload-offset"] == "4"
    for method, headers in ("POST", {}), ("GET", {}), ("POST", named("PUT")):
        assert upload.ask(method, headers=headers).status == 405
    assert upload.ask("POST", headers=named("DELETE")).status == 204
    assert upload.ask("HEAD").status == 404
