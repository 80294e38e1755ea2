"""Each normative statement of MQTT 3.1.1 and 5.0 is cited by a test, or is set aside here."""

from importlib import import_module
from pathlib import Path

import pytest

from support.mqtt import V3, V5

from .cases import CITED

# In these lists, `3.1.2-4..6` stands for MQTT-3.1.2-4, MQTT-3.1.2-5 and MQTT-3.1.2-6.
ALL = {
    V3: """
        1.5.3-1..3 2.2.2-1..2 2.3.1-1..7 3.1.0-1..2 3.1.2-1..24 3.1.3-1..11 3.1.4-1..5 3.2.0-1
        3.2.2-1..6 3.3.1-1..12 3.3.2-1..3 3.3.4-1 3.3.5-1..2 3.6.1-1 3.8.1-1 3.8.3-1..4 3.8.4-1..6
        3.9.3-1..2 3.10.1-1 3.10.3-1..2 3.10.4-1..6 3.12.4-1 3.14.1-1 3.14.4-1..3 4.1.0-1..2 4.3.1-1
        4.3.2-1..2 4.3.3-1..2 4.4.0-1 4.5.0-1..2 4.6.0-1..6 4.7.1-1..3 4.7.2-1 4.7.3-1..4 4.8.0-1..2
        6.0.0-1..4 7.0.0-1..2 7.1.1-1 7.1.2-1
    """,
    V5: """
        1.5.4-1..3 1.5.5-1 1.5.7-1 2.1.3-1 2.2.1-2..6 2.2.2-1 3.1.0-1..2 3.1.2-1..30 3.1.3-1..12
        3.1.4-1..6 3.2.0-1..2 3.2.2-1..22 3.3.1-1..13 3.3.2-1..20 3.3.4-1..10 3.4.2-1..3 3.5.2-1..3
        3.6.1-1 3.6.2-1..3 3.7.2-1..3 3.8.1-1 3.8.3-1..5 3.8.4-1..8 3.9.2-1..2 3.9.3-1..2 3.10.1-1
        3.10.3-1..2 3.10.4-1..6 3.11.2-1..2 3.11.3-1..2 3.12.4-1 3.14.0-1 3.14.1-1 3.14.2-1..4
        3.14.4-1..3 3.15.1-1 3.15.2-1..3 4.1.0-1..2 4.2.0-1 4.3.1-1 4.3.2-1..5 4.3.3-1..13
        4.4.0-1..2 4.5.0-1..2 4.6.0-1..6 4.7.0-1 4.7.1-1..2 4.7.2-1 4.7.3-1..4 4.8.2-1..6 4.9.0-1..3
        4.12.0-1..7 4.12.1-1..2 4.13.1-1 4.13.2-1 6.0.0-1..4
    """,
}

SET_ASIDE = {
    "The gateway keeps no subscription and sends no PUBLISH, so it is never a sender of one": {
        V3: """
            2.3.1-4 3.1.2-5 3.3.1-1 3.3.1-3 3.3.2-3 3.3.5-1 3.8.4-3 3.8.4-6 3.10.4-1..3 4.3.1-1
            4.3.2-1 4.3.3-1 4.5.0-1
        """,
        V5: """
            2.2.1-4 3.1.2-26..27 3.3.1-1 3.3.1-3 3.3.2-3..6 3.3.2-11 3.3.2-15..17 3.3.4-2..5
            3.3.4-9..10 3.6.2-2..3 3.8.3-3 3.8.4-3 3.8.4-8 3.10.4-1..3 4.3.1-1 4.3.2-1..3 4.3.3-1..7
            4.4.0-2 4.5.0-1 4.8.2-3..6 4.9.0-1..3
        """,
    },
    "It retains nothing, since no subscriber could get it": {
        V3: "3.1.2-7 3.1.2-16..17 3.3.1-5..12",
        V5: "3.1.2-14..15 3.3.1-5..13 3.8.4-4",
    },
    "It takes every QoS, the retain flag and aliases, so the rules for lacking them are moot": {
        V5: "3.2.2-11..12 3.2.2-14 3.2.2-18",
    },
    "It has no enhanced authentication, and so sends no AUTH": {
        V5: "3.1.2-30 3.15.2-1..3 4.12.0-2..5 4.12.1-1..2",
    },
    "It has no WebSocket": {V3: "6.0.0-1..4", V5: "6.0.0-1..4"},
    "These bind only a client, and ask nothing of the server that it meets": {
        V3: "2.3.1-2..3 4.5.0-2 4.6.0-1..4 7.1.2-1",
        V5: "3.1.2-21 3.2.2-4..5 3.2.2-21 3.3.2-10 3.3.4-7..8 4.5.0-2 4.6.0-1..4",
    },
    "These are about conformance as a whole": {V3: "7.0.0-1..2"},
}


def spelled_out(statements: str) -> set[str]:
    ids = set()
    for word in statements.split():
        section, numbers = word.split("-")
        first, _, last = numbers.partition("..")
        ids |= {f"{section}-{it}" for it in range(int(first), int(last or first) + 1)}
    return ids


@pytest.mark.parametrize("version", [V3, V5], ids=["v3.1.1", "v5"])
def test_no_statement_is_left_out(version: int) -> None:
    for path in Path(__file__).parent.glob("test_*.py"):
        import_module(f"{__package__}.{path.stem}")
    set_aside = spelled_out(" ".join(group.get(version, "") for group in SET_ASIDE.values()))
    assert CITED[version] == spelled_out(ALL[version]) - set_aside
