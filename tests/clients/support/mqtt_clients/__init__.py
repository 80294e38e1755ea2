"""Other people's MQTT clients behind one interface. No driver sends a message twice itself."""

from support.mqtt_clients.client import VERSIONS, Client, Listener, Options, Publish
from support.mqtt_clients.hivemq import running_hivemq
from support.mqtt_clients.mosquitto import MosquittoPub
from support.mqtt_clients.paho import Paho

__all__ = [
    "VERSIONS",
    "Client",
    "Listener",
    "MosquittoPub",
    "Options",
    "Paho",
    "Publish",
    "running_hivemq",
]
