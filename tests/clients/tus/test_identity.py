"""Only the vehicle that made an upload, or a relay, can see or continue it."""

from dataclasses import replace

from support.credentials import Credentials
from support.gateway import Serve
from support.tus import acknowledged, endpoint

from .rig import Car


def test_each_request_needs_the_credential_of_the_vehicle(
    serve: Serve, credentials: Credentials
) -> None:
    car = Car(serve(*credentials.token_flags), "car")
    own, nobody, forged, van, relay = (
        endpoint(car.gateway.address, token=token)
        for token in (
            credentials.jwt("car"),
            "",
            "forged",
            credentials.jwt("van"),
            credentials.relay_token,
        )
    )
    assert nobody.ask("OPTIONS").status == 204
    upload, finished = own.create(8, first=b"some"), own.create(4)
    finished_id = finished.finish(b"blob")
    under_way = upload.start_patch(4, 2, {"Expect": "100-continue"})
    under_way.wait_for_continue()

    assert [it.post(8).status for it in (nobody, forged, van)] == [401, 401, 403]
    for known in upload, finished:
        for status, stranger, target in [
            (401, nobody, known.target),
            (401, forged, known.target),
            (403, van, known.target),
            (404, van, known.target.replace("/car/", "/van/")),
        ]:
            seen = replace(known, target=target, credential=stranger.credential)
            for answer in seen.ask("HEAD"), seen.patch(4, b"evil"), seen.ask("DELETE"):
                assert answer.status == status, answer
                assert not {"upload-offset", "upload-length", "pmgate-id"} & answer.headers.keys()

    # None of them has taken the upload over.
    under_way.send(b"mo")
    assert under_way.answer().status == 204
    last = replace(upload, credential=relay.credential).patch(6, b"re")
    records = car.assert_arrived((finished_id, b"blob"), (acknowledged(last, 8), b"somemore"))
    assert "authorization" not in records[1].headers


def test_no_credential_is_written_to_the_state_directory(
    serve: Serve, credentials: Credentials
) -> None:
    gateway = serve(*credentials.token_flags)
    endpoint(gateway.address, token=credentials.relay_token).create(8, first=b"some")
    files = [it for it in gateway.state_dir.rglob("*") if it.is_file()]
    assert any(it.parent.name == "uploads" for it in files)
    assert not [it for it in files if credentials.relay_token.encode() in it.read_bytes()]
