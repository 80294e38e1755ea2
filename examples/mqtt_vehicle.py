#!/usr/bin/env python3
"""A vehicle in MQTT 5: publishes each file, and prints its name once it is durable.

Usage: mqtt_vehicle.py mqtt[s]://HOST:PORT VEHICLE FILE... [--cacert PEM] [--cert PEM --key PEM]
Needs: pip install paho-mqtt
"""

import os
import sys
import uuid
from argparse import ArgumentParser
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

WORTH_RETRYING = ("Server busy", "Server unavailable")


def give_up(reason: ReasonCode, details: Properties | None) -> NoReturn:
    # The vehicle keeps every file whose name it has not printed.
    sys.exit(f"{reason}: {getattr(details, 'ReasonString', 'no details')}")


def send(client: Client, topic: str, files: list[Path]) -> None:
    """Paho reconnects by itself, and sends again whatever has no acknowledgement."""

    def publish_next() -> None:
        properties = Properties(PacketTypes.PUBLISH)
        # Every attempt has the same key, so a blob whose PUBACK was lost is not stored twice.
        properties.UserProperty = ("idempotency-key", str(uuid.uuid4()))
        client.publish(topic, files[0].read_bytes(), qos=1, properties=properties)

    def acknowledged(reason: ReasonCode, details: Properties) -> None:
        # Paho's own `wait_for_publish` takes a refusal for a success.
        if reason.is_failure:
            give_up(reason, details)
        print(files.pop(0), flush=True)
        if files:
            publish_next()
        else:
            client.disconnect()

    def connected(reason: ReasonCode, details: Properties | None) -> None:
        if reason.is_failure and reason not in WORTH_RETRYING:
            give_up(reason, details)

    def disconnected(reason: ReasonCode, details: Properties | None) -> None:
        # Paho ignores the gateway's Maximum Packet Size, and would send the blob for ever.
        if reason == "Packet too large":
            give_up(reason, details)
        if files:
            print(f"Disconnected: {reason}; trying again", file=sys.stderr)

    client.on_publish = lambda _client, _data, _id, *answer: acknowledged(*answer)
    client.on_connect = lambda _client, _data, _flags, *answer: connected(*answer)
    client.on_disconnect = lambda _client, _data, _flags, *answer: disconnected(*answer)
    client.on_connect_fail = lambda *_: print(f"{sys.exception()}; trying again", file=sys.stderr)
    publish_next()
    client.loop_forever(retry_first_connection=True)


if __name__ == "__main__":
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("url", type=urlsplit)
    parser.add_argument("vehicle")
    parser.add_argument("files", type=Path, nargs="+")
    for option in ("--cacert", "--cert", "--key"):
        parser.add_argument(option)
    given = parser.parse_args()
    if given.url.scheme not in ("mqtt", "mqtts") or not given.url.port:
        sys.exit(__doc__)

    client = Client(CallbackAPIVersion.VERSION2, client_id=given.vehicle, protocol=MQTTv5)
    if given.url.scheme == "mqtts":
        client.tls_set(given.cacert, given.cert, given.key)
    if token := os.environ.get("VEHICLE_TOKEN"):
        client.username_pw_set(given.vehicle, token)
    client.connect_async(given.url.hostname, given.url.port)
    send(client, f"v1/vehicles/{given.vehicle}", given.files)
