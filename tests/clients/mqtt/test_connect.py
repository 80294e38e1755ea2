"""CONNECT and CONNACK."""

from string import ascii_letters, digits

from support.mqtt import CONNACK, PING, PUBACK, V5, Packet, frame, props, string, user

from .cases import BREACH, NOT_UTF8, WRONG_DIGEST, holds, table
from .rig import NARROW, Car, Make

WILL, WILL_QOS_1, WILL_QOS_2, WILL_RETAIN, PASSWORD, LOGIN = 0x04, 0x08, 0x10, 0x20, 0x40, 0x80


def with_will(flip: int = 0, topic: str | bytes | None = None, more: bytes = b"") -> Make:
    return lambda car: car.connect(will=car.will(topic=topic, more=more), flip=flip)


def flipped(flip: int, login: str | None = None, password: str | None = None) -> Make:
    return lambda car: car.connect(login=login, password=password, flip=flip)


def with_properties(more: bytes) -> Make:
    return lambda car: car.connect(more=more)


@table(
    "make",
    ("PUBLISH first", "3.1.0-1", "3.1.0-1", lambda car: car.publish()),
    ("PINGREQ first", "3.1.0-1", "3.1.0-1 3.14.0-1", lambda _: PING),
    ("HTTP", "3.1.0-1", None, lambda _: b"GET /mqtt HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"),
    ("fixed flags", "2.2.2-2", "2.1.3-1", lambda car: b"\x11" + car.connect()[1:]),
    ("name", "3.1.2-1", "3.1.2-1", lambda car: car.connect().replace(b"MQTT", b"MQTX")),
    ("reserved flag", "3.1.2-3 3.2.2-6", "3.1.2-3", flipped(1)),
    ("will missing", "3.1.2-9", "3.1.2-9", flipped(WILL)),
    ("will unannounced", "3.1.2-11", "3.1.4-1", with_will(WILL)),
    ("QoS of no will", "3.1.2-13", "3.1.2-11", flipped(WILL_QOS_1)),
    ("will of QoS 3", "3.1.2-14", "3.1.2-12", with_will(WILL_QOS_1 | WILL_QOS_2)),
    ("retain of no will", "3.1.2-15", "3.1.2-13", flipped(WILL_RETAIN)),
    ("user name unannounced", "3.1.2-18", "3.1.2-16", flipped(LOGIN, "a")),
    ("user name missing", "3.1.2-19", "3.1.2-17", flipped(LOGIN)),
    ("password unannounced", "3.1.2-20", "3.1.2-18", flipped(PASSWORD, "a", "b")),
    ("password missing", "3.1.2-21", "3.1.2-19", flipped(PASSWORD, "a")),
    ("password alone", "3.1.2-22", None, flipped(0, password="b")),
    ("no client id", "3.1.3-3", "3.1.3-3", lambda car: frame(0x10, car.connect("")[2:-2])),
    ("client id", "3.1.3-4", "3.1.3-4", lambda car: car.connect(NOT_UTF8)),
    ("null in the client id", "1.5.3-2", "1.5.4-2", lambda car: car.connect("a\0")),
    ("will topic", "3.1.3-10", "3.1.3-11", with_will(topic=NOT_UTF8)),
    ("wildcard in the will topic", "4.7.1-1", "4.7.0-1", with_will(topic="v1/vehicles/+")),
    ("empty will topic", "4.7.3-1", "4.7.3-1", with_will(topic="")),
    ("user name", "3.1.3-11", "3.1.3-12", lambda car: car.connect(login=NOT_UTF8)),
    ("a byte more", "3.1.4-1", "3.1.4-1", lambda car: frame(0x10, car.connect()[2:], b"\0")),
    ("empty", "3.1.4-1", "3.1.4-1", lambda _: frame(0x10)),
    ("property twice", None, "4.13.1-1", with_properties(props(session_expiry=1) * 2)),
    ("foreign property", None, "4.13.1-1", with_properties(props(topic_alias=1))),
    ("foreign property of a will", None, "4.13.1-1", with_will(more=props(topic_alias=1))),
    ("receive maximum 0", None, "4.13.1-1", with_properties(props(receive_maximum=0))),
    ("packet size 0", None, "4.13.1-1", with_properties(props(maximum_packet_size=0))),
    ("problem information 2", None, "", with_properties(props(request_problem_information=2))),
    ("response information 2", None, "", with_properties(props(request_response_information=2))),
    ("data of no method", None, "4.13.1-1", with_properties(props(authentication_data="a"))),
)
def test_a_bad_start_is_closed(car: Car, make: Make) -> None:
    answers = car.dial().until_closed(make(car))
    told = [[Packet(CONNACK, code=code)] for code in (0x81, 0x82) if car.version == V5]
    assert answers in [[], *told]


@holds("3.1.0-2", "3.1.0-2 3.2.0-2")
def test_a_second_connect_ends_the_connection(car: Car) -> None:
    car.expect_dismissal(car.connect(), BREACH)


@table(
    "protocol",
    ("3.1", "", None, string("MQIsdp") + b"\3"),
    ("3", "3.1.2-2", None, string("MQTT") + b"\3"),
    ("6", "3.1.2-2", "3.1.2-2", string("MQTT") + b"\6"),
)
def test_another_version_is_refused(car: Car, protocol: bytes) -> None:
    car.expect_no_entry(car.connect(protocol=protocol), 1, 1)


@holds("3.1.3-9 3.1.4-5 3.2.2-5", "3.1.3-8 3.1.4-2 3.1.4-6 3.2.2-7 3.2.2-8")
def test_a_client_id_has_up_to_256_bytes_and_nothing_counts_after_a_refusal(car: Car) -> None:
    longest = car.name + "é" * 120 + "x"
    car.expect_no_entry(car.connect(longest + "x"), 2, 0x85)
    car.store(car.join(longest), b"let in")
    assert car.blobs() == [b"let in"]


@holds("3.1.3-5 3.1.4-4 3.2.0-1 3.2.2-1", "3.1.3-5 3.1.4-5 3.2.0-1 3.2.2-1 3.2.2-2")
def test_plain_client_ids_are_let_in(car: Car) -> None:
    plain = digits + ascii_letters
    for client_id in "a", plain[:23], plain[23:46], plain[46:]:
        assert car.join(client_id).connack == Packet(CONNACK)


@holds("3.1.3-1", "3.1.3-1")
def test_all_fields_are_read_in_their_order_and_a_publish_need_not_wait(car: Car) -> None:
    connection = car.dial()
    more = props(receive_maximum=1, topic_alias_maximum=5) + user("a", "b") + user("a", "c")
    connect = car.connect(will=car.will(), login="name", password=b"\xff\0", more=more)
    connection.send(connect, car.publish())
    assert connection.receive(2) == [Packet(CONNACK), Packet(PUBACK, 1)]
    connection.link.close()
    assert car.blobs_once_there_are(2) == [b"blob", b"will"]


@holds("3.1.3-6", "3.1.3-6")
def test_clients_without_an_id_do_not_displace_each_other(car: Car) -> None:
    first, second = car.join(""), car.join("")
    car.store(first)
    car.store(second)


@holds(v5="3.1.3-7 3.2.2-16")
def test_an_assigned_id_is_new_and_names_the_session(car: Car) -> None:
    first, second = car.resume(""), car.resume("")
    ids = [it.connack.properties["assigned_client_id"] for it in (first, second)]
    assert ids[0] != ids[1]
    again = car.resume(ids[0])
    assert again.connack.session_present
    assert "assigned_client_id" not in again.connack.properties
    assert first.until_closed() == car.farewell(0x8E)


@holds(v3="3.1.3-7 3.1.3-8")
def test_an_empty_id_needs_a_clean_session(car: Car) -> None:
    car.expect_no_entry(car.connect("", clean=False), 2, 0)


@holds(v5="4.12.0-1")
def test_an_authentication_method_is_refused(car: Car) -> None:
    car.expect_no_entry(car.connect(more=props(authentication_method="SCRAM-SHA-1")), 0, 0x8C)


@holds(v5="3.1.2-28 3.2.2-9 3.2.2-13 3.2.2-22 4.12.0-6")
def test_the_connack_has_the_limits_and_withholds_no_feature(car: Car) -> None:
    assert car.join(keep_alive=65_535).connack.properties == {
        "maximum_packet_size": 1_000_000 + (32 << 10),
        "topic_alias_maximum": 16,
        "receive_maximum": 256,
    }


@holds(v5="3.2.2-19 3.2.2-20")
def test_a_refusal_of_a_connect_keeps_to_the_clients_packet_size(car: Car) -> None:
    more = props(maximum_packet_size=8, authentication_method="any")
    [refusal] = car.dial().until_closed(car.connect(more=more))
    assert (refusal.code, refusal.size <= 8) == (0x8C, True)


@holds(v5="3.1.2-24")
def test_a_client_that_the_connack_does_not_fit_is_refused(car: Car) -> None:
    [refusal] = car.dial().until_closed(car.connect(more=props(maximum_packet_size=8)))
    assert (refusal.code, refusal.size <= 8) == (0x83, True)


@table(
    "make code",
    ("no pattern", "", "", with_will(topic="elsewhere"), 0x90),
    ("unknown stream", "", "", with_will(topic="v1/vehicles/car/unknown"), 0x90),
    ("bad vehicle id", "", "", with_will(topic="v1/vehicles/" + "x" * 129), 0x83),
    ("bad header", None, "", with_will(more=user("idempotency-key", "")), 0x83),
    ("wrong digest", None, "", with_will(more=user("content-digest", WRONG_DIGEST)), 0x83),
    ("damaged encoding", None, "", with_will(more=user("content-encoding", "gzip")), 0x83),
    ("too large", "", "", lambda car: car.connect(will=car.will(bytes(1001))), 0x97),
)
def test_a_will_that_never_could_be_stored_is_refused(car: Car, make: Make, code: int) -> None:
    car.share(*NARROW)
    car.expect_no_entry(make(car), 5, code)
