"""Azure and Google Cloud Storage, as far as they can be had without an account."""

from pathlib import Path

import pytest

from support.gateway import Gateway, Serve

from .azure import running_azurite
from .bakdata import deserialized
from .blobs import LARGE, PART, Blob, delivered, post, wait_for_empty_staging
from .commands import Pmgate, source_flags
from .s3 import Bucket
from .stores import CLOSED_PORT, Store


def round_trip(serve: Serve, pmgate: Pmgate, store: Store, out: Path) -> tuple[Gateway, list[Blob]]:
    gateway = serve("--blob-store", store.url, env=store.env)
    sent = [post(gateway, LARGE), post(gateway, b"\0small"), post(gateway, 2 * PART + 1)]
    assert delivered(gateway, store) == sent
    wait_for_empty_staging(gateway)

    assert pmgate.consume(gateway, store, "--out", out / "by-flag").files() == sent
    flags = [*source_flags(gateway), "--out", str(out / "by-uri")]
    assert pmgate.run("consume", "--json", *flags, env=store.env).files() == sent
    return gateway, sent


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["az", "abs"])
def test_blobs_cross_azure(serve: Serve, pmgate: Pmgate, tmp_path: Path, scheme: str) -> None:
    with running_azurite(tmp_path, scheme) as container:
        gateway, sent = round_trip(serve, pmgate, container, tmp_path)
        if scheme == "abs":
            settings = {"large.message.abs.connection.string": container.connection_string}
            assert deserialized(gateway, settings) == sent


class GoogleBucket:
    """The gateway uses Google's XML API, which is modelled on S3, so an S3 server stands in.

    The emulators of Google Cloud Storage take uploads only by its JSON API.
    """

    def __init__(self, bucket: Bucket) -> None:
        self.url = bucket.url.replace("s3://", "gs://")
        self.env = {
            "GOOGLE_BEARER_TOKEN": "test-token",
            "GOOGLE_BASE_URL": bucket.endpoint,
            "GOOGLE_ALLOW_HTTP": "true",
            "GCE_METADATA_HOST": CLOSED_PORT,
            "GCE_METADATA_IP": CLOSED_PORT,
        }
        self.read = bucket.read


def test_blobs_cross_a_stand_in_for_google_cloud_storage(
    serve: Serve, pmgate: Pmgate, bucket: Bucket, tmp_path: Path
) -> None:
    round_trip(serve, pmgate, GoogleBucket(bucket), tmp_path)
