"""Eclipse Paho for Python, in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from support import TIMEOUT
from support.mqtt_clients.client import Listener, Options


def _failure(reason: ReasonCode) -> str | None:
    return str(reason) if reason.is_failure else None


def _client(options: Options, reconnect: bool) -> Client:
    five = options.version == "5"
    client = Client(
        CallbackAPIVersion.VERSION2,
        options.client_id,
        clean_session=None if five else not options.keep_session,
        protocol=MQTTv5 if five else MQTTv311,
        reconnect_on_failure=reconnect,
    )
    client.reconnect_delay_set(1, 1)
    if options.identity:
        identity = options.identity
        client.tls_set(str(options.authority), str(identity.certificate), str(identity.key))
    elif options.authority:
        client.tls_set(str(options.authority))
    if options.password:
        client.username_pw_set("ignored", options.password)
    if five and options.keep_session:
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 3600
        client.connect_async("127.0.0.1", options.port, clean_start=False, properties=properties)
    else:
        client.connect_async("127.0.0.1", options.port)
    return client


@contextmanager
def _running(client: Client) -> Iterator[None]:
    client.loop_start()
    try:
        yield
    finally:
        client.disconnect()
        client.loop_stop()


class Paho:
    def publish_once(self, options: Options, blob: bytes) -> str | None:
        client = _client(options, reconnect=False)
        outcomes: SimpleQueue[str | None] = SimpleQueue()

        def publish() -> None:
            client.publish(options.topic, blob, options.qos)

        client.on_connect = lambda *_: publish()
        client.on_publish = lambda _client, _data, _id, reason, _: outcomes.put(_failure(reason))
        client.on_disconnect = lambda *_: outcomes.put("The connection was lost")
        with _running(client):
            return outcomes.get(timeout=TIMEOUT)

    @contextmanager
    def stay_connected(self, options: Options, listener: Listener) -> Iterator[None]:
        client = _client(options, reconnect=True)
        numbers: dict[int, int] = {}

        # Only Paho's own thread calls this. From another thread, a publish between a reconnect
        # and its CONNACK would overtake the messages that Paho has yet to send again.
        def publish(number: int, payload: bytes) -> None:
            numbers[client.publish(options.topic, payload, options.qos).mid] = number

        client.on_connect = lambda *_: listener.connected(publish)
        client.on_publish = lambda _client, _data, packet_id, reason, _: listener.reported(
            numbers.pop(packet_id), _failure(reason)
        )
        with _running(client):
            yield
