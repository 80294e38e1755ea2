"""MQTT 3.1.1 and 5 on a bare socket. It sends whatever it is given, and is strict in reading."""

import select
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from io import BytesIO
from typing import Any

# The versions, as a CONNECT has them.
V3, V5 = 4, 5
RETAIN, DUP = 0x01, 0x08
PING = b"\xc0\0"

# Bytes stand for a string that is not valid.
Text = str | bytes


class Kind(IntEnum):
    """What a server without subscribers may send."""

    CONNACK = 0x20
    PUBACK = 0x40
    PUBREC = 0x50
    PUBCOMP = 0x70
    SUBACK = 0x90
    UNSUBACK = 0xB0
    PINGRESP = 0xD0
    DISCONNECT = 0xE0


CONNACK, PUBACK, PUBREC, PUBCOMP, SUBACK, UNSUBACK, PINGRESP, DISCONNECT = Kind

# The identifier of each property, and its width. 0 is for one that starts with its length.
PROPERTIES = {
    "payload_format": (0x01, 1),
    "message_expiry": (0x02, 4),
    "content_type": (0x03, 0),
    "response_topic": (0x08, 0),
    "correlation_data": (0x09, 0),
    "subscription_id": (0x0B, 1),
    "session_expiry": (0x11, 4),
    "assigned_client_id": (0x12, 0),
    "server_keep_alive": (0x13, 2),
    "authentication_method": (0x15, 0),
    "authentication_data": (0x16, 0),
    "request_problem_information": (0x17, 1),
    "will_delay": (0x18, 4),
    "request_response_information": (0x19, 1),
    "response_information": (0x1A, 0),
    "reason": (0x1F, 0),
    "receive_maximum": (0x21, 2),
    "topic_alias_maximum": (0x22, 2),
    "topic_alias": (0x23, 2),
    "maximum_qos": (0x24, 1),
    "retain_available": (0x25, 1),
    "maximum_packet_size": (0x27, 4),
}
_NAMED = {identifier: (name, width) for name, (identifier, width) in PROPERTIES.items()}


def varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + varint(rest) if rest else bytes([low])


def string(text: Text) -> bytes:
    raw = text.encode() if isinstance(text, str) else text
    return len(raw).to_bytes(2) + raw


def frame(first_byte: int, *parts: bytes) -> bytes:
    return b"".join([bytes([first_byte]), varint(sum(map(len, parts))), *parts])


def props(**values: int | Text) -> bytes:
    encoded = b""
    for name, value in values.items():
        identifier, width = PROPERTIES[name]
        encoded += bytes([identifier])
        encoded += value.to_bytes(width) if isinstance(value, int) else string(value)
    return encoded


def user(name: Text, value: Text) -> bytes:
    """A user property."""
    return b"\x26" + string(name) + string(value)


@dataclass
class Packets:
    """Makes a client's packets. Version 3.1.1 leaves out properties and reason codes."""

    version: int
    name: str
    topic: str

    def _properties(self, encoded: bytes) -> bytes:
        return varint(len(encoded)) + encoded if self.version == V5 else b""

    def will(self, payload: bytes = b"will", topic: Text | None = None, more: bytes = b"") -> bytes:
        topic = self.topic if topic is None else topic
        return self._properties(more) + string(topic) + string(payload)

    def connect(
        self,
        client_id: Text | None = None,
        *,
        clean: bool = True,
        keep_alive: int = 0,
        will: bytes = b"",
        login: Text | None = None,
        password: Text | None = None,
        more: bytes = b"",
        flip: int = 0,
        protocol: bytes = b"",
    ) -> bytes:
        """`flip` has the flags that are to differ from what the other arguments call for."""
        flags = clean << 1 | bool(will) << 2 | (password is not None) << 6
        flags |= (login is not None) << 7
        return frame(
            0x10,
            protocol or string("MQTT") + bytes([self.version]),
            bytes([flags ^ flip]) + keep_alive.to_bytes(2) + self._properties(more),
            string(self.name if client_id is None else client_id) + will,
            *(string(it) for it in (login, password) if it is not None),
        )

    def publish(
        self,
        payload: bytes = b"blob",
        id: int = 1,
        *,
        qos: int = 1,
        topic: Text | None = None,
        flags: int = 0,
        more: bytes = b"",
    ) -> bytes:
        head = string(self.topic if topic is None else topic) + (id.to_bytes(2) if qos else b"")
        return frame(0x30 | qos << 1 | flags, head, self._properties(more), payload)

    def release(self, id: int = 1) -> bytes:
        return frame(0x62, id.to_bytes(2))

    def subscribe(self, *filters: Text, id: int = 1, options: int = 0, more: bytes = b"") -> bytes:
        wishes = (string(it) + bytes([options]) for it in filters)
        return frame(0x82, id.to_bytes(2), self._properties(more), *wishes)

    def unsubscribe(self, *filters: Text, id: int = 1) -> bytes:
        return frame(0xA2, id.to_bytes(2), self._properties(b""), *map(string, filters))

    def disconnect(self, code: int = 0, more: bytes = b"") -> bytes:
        is_short = self.version == V3 or not (code or more)
        return frame(0xE0) if is_short else frame(0xE0, bytes([code]), self._properties(more))


@dataclass(frozen=True)
class Packet:
    """One from the server. `codes` are those for topic filters."""

    kind: Kind
    id: int = 0
    code: int = 0
    codes: bytes = b""
    session_present: bool = False
    properties: dict[str, Any] = field(default_factory=dict, compare=False)
    size: int = field(default=0, compare=False)

    @property
    def reason(self) -> str:
        return str(self.properties.get("reason", ""))


class _Reader(BytesIO):
    def take(self, count: int) -> bytes:
        taken = self.read(count)
        assert len(taken) == count, f"a field is cut off in {self.getvalue()!r}"
        return taken

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def varint(self) -> int:
        if (low := self.number(1)) < 128:
            return low
        rest = self.varint()
        assert rest, "a length takes more bytes than it needs"
        return rest << 7 | low & 127

    def text(self) -> str:
        text = self.take(self.number(2)).decode()
        assert "\0" not in text
        return text

    def is_done(self) -> bool:
        return self.tell() == len(self.getvalue())

    def properties(self) -> dict[str, Any]:
        part, found = _Reader(self.take(self.varint())), dict[str, Any]()
        while not part.is_done():
            name, width = _NAMED[part.number(1)]
            assert name not in found, f"{name} came twice"
            found[name] = part.number(width) if width else part.text()
        return found


def _parse(version: int, raw: bytes) -> Packet:
    reader = _Reader(raw)
    kind, _ = Kind(reader.number(1)), reader.varint()
    flags = reader.number(1) if kind == CONNACK else 0
    id = reader.number(2) if kind not in (CONNACK, PINGRESP, DISCONNECT) else 0
    code, codes, properties = 0, b"", {}
    if kind in (SUBACK, UNSUBACK):
        properties = reader.properties() if version == V5 else {}
        codes = reader.read()
    elif kind == CONNACK:
        code = reader.number(1)
        # A server that does not speak the version answers as in 3.1.1.
        properties = reader.properties() if version == V5 and code != 1 else {}
    elif kind != PINGRESP and version == V5:
        code = 0 if reader.is_done() else reader.number(1)
        properties = {} if reader.is_done() else reader.properties()
    assert reader.is_done(), f"bytes are left over in {raw!r}"
    assert flags in (0, 1), "a CONNACK has a reserved flag"
    assert kind == CONNACK or properties.keys() <= {"reason"}, properties
    assert kind != DISCONNECT or version == V5, "a server of 3.1.1 has no DISCONNECT"
    return Packet(kind, id, code, codes, bool(flags), properties, len(raw))


class Connection:
    def __init__(self, link: socket.socket, version: int) -> None:
        self.link, self._version = link, version
        self.received: list[Packet] = []

    def send(self, *packets: bytes) -> None:
        """If the server has closed the connection, the next read shows that."""
        with suppress(ConnectionError):
            self.link.sendall(b"".join(packets))

    def _read(self, count: int) -> bytes:
        got = b""
        with suppress(ConnectionError):
            while len(got) < count and (piece := self.link.recv(count - len(got))):
                got += piece
        return got

    def _next(self) -> Packet | None:
        if not (raw := self._read(2)):
            return None
        while raw[-1] & 128 and (further := self._read(1)):
            raw += further
        length = _Reader(raw[1:]).varint()
        packet = _parse(self._version, raw + _Reader(self._read(length)).take(length))
        assert (packet.kind == CONNACK) == (not self.received), f"{packet} after {self.received}"
        self.received.append(packet)
        return packet

    def receive(self, count: int) -> list[Packet]:
        """Fewer if the server closes the connection."""
        return [packet for _ in range(count) if (packet := self._next())]

    def ask(self, *packets: bytes) -> Packet:
        self.send(*packets)
        answer = self._next()
        assert answer, f"the server closed the connection after {self.received[-3:]}"
        return answer

    def until_closed(self, *packets: bytes) -> list[Packet]:
        """Sends the packets, and returns all that comes until the server closes the connection."""
        self.send(*packets)
        return list(iter(self._next, None))

    def is_alive(self) -> bool:
        self.send(PING)
        return self.receive(1) == [Packet(PINGRESP)]

    def stays_silent(self, seconds: float) -> bool:
        return not select.select([self.link], [], [], seconds)[0]

    @property
    def connack(self) -> Packet:
        return self.received[0]
