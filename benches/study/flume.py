"""Apache Flume as the same kind of gateway: an HTTP source, a file channel and a Kafka sink."""

import os
from pathlib import Path

from .process import CACHE, free_ports
from .servers import Peer

VERSION = os.environ.get("STUDY_FLUME", "")


def flume(folder: Path, brokers: str, topic: str) -> Peer:
    """The channel syncs before the source answers, and the sink has the gateway's promises."""
    (port,) = free_ports(1)
    settings = {
        "sources": "in",
        "channels": "log",
        "sinks": "out",
        "sources.in.type": "http",
        "sources.in.bind": "127.0.0.1",
        "sources.in.port": port,
        "sources.in.handler": "org.apache.flume.source.http.BLOBHandler",
        "sources.in.handler.mandatoryParameters": "key",
        "sources.in.channels": "log",
        "channels.log.type": "file",
        "channels.log.checkpointDir": folder / "checkpoint",
        "channels.log.dataDirs": folder / "data",
        # Delivered data is deleted by the file, and only at a checkpoint.
        "channels.log.maxFileSize": 256 << 20,
        "channels.log.checkpointInterval": 3000,
        "sinks.out.type": "org.apache.flume.sink.kafka.KafkaSink",
        "sinks.out.channel": "log",
        "sinks.out.kafka.bootstrap.servers": brokers,
        "sinks.out.kafka.topic": topic,
        "sinks.out.kafka.producer.acks": "all",
        "sinks.out.kafka.producer.enable.idempotence": "true",
        "sinks.out.kafka.producer.batch.size": 1_000_000,
        "sinks.out.kafka.producer.linger.ms": 5,
        "sinks.out.kafka.producer.send.buffer.bytes": -1,
    }
    path = folder / "flume.properties"
    path.write_text("".join(f"agent.{key} = {value}\n" for key, value in settings.items()))
    java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{CACHE}/flume-{VERSION}/*"]
    command = [*java, "org.apache.flume.node.Application", "--name=agent", f"--conf-file={path}"]
    url = f"http://127.0.0.1:{port}/?key={{vehicle}}"
    return Peer([*command, "--no-reload-conf"], url, r"SOURCE, name: in started")
