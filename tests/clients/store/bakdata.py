"""Bakdata's LargeMessageDeserializer, in a Java consumer."""

import subprocess
from collections.abc import Mapping

from support import ROOT, TIMEOUT
from support.gateway import Gateway

from .blobs import Blob
from .commands import environment
from .s3 import ACCESS_KEY, REGION, SECRET_KEY, Bucket
from .stores import tool


def s3_settings(bucket: Bucket) -> dict[str, str]:
    return {
        "large.message.s3.endpoint": bucket.endpoint,
        "large.message.s3.region": REGION,
        "large.message.s3.access.key": ACCESS_KEY,
        "large.message.s3.secret.key": SECRET_KEY,
        "large.message.s3.path.style.access": "true",
    }


def deserialized(gateway: Gateway, settings: Mapping[str, str], heap: str = "512m") -> list[Blob]:
    """The topic's blobs in its order, once the backlog is empty."""
    gateway.records()
    libraries = f"{tool('serde')}/*"
    # A short run is over before the optimising compiler pays off.
    command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Xmx{heap}"]
    command += ["-cp", libraries, str(ROOT / "tests/clients/store/Deserialize.java"), gateway.topic]
    command += [f"bootstrap.servers={gateway.broker.address}"]
    command += [f"{name}={value}" for name, value in settings.items()]
    env = environment({"AWS_EC2_METADATA_DISABLED": "true"})
    lines = subprocess.check_output(command, text=True, env=env, timeout=5 * TIMEOUT).splitlines()
    return [Blob(id, car, int(size), sha256) for id, car, size, sha256 in map(str.split, lines)]
