"""How a test names its versions of MQTT, and the normative statements that it holds in each.

`"3.1.2-3 3.1.4-1"` cites MQTT-3.1.2-3 and MQTT-3.1.4-1, which then show in the test's id. With `""`
a test runs in that version and cites nothing, and with `None` it does not run in it.
"""

from collections.abc import Iterator
from typing import Any

import pytest

from support.mqtt import V3, V5

CITED: dict[int, set[str]] = {V3: set(), V5: set()}

# The reason codes for a malformed packet and a protocol error. Some faults may count as either.
MALFORMED, BREACH, EITHER = {0x81}, {0x82}, {0x81, 0x82}
NOT_UTF8 = b"\xc3\x28"
WRONG_DIGEST = f"sha-256=:{'A' * 43}=:"


def _in_versions(label: str, v3: str | None, v5: str | None, *values: Any) -> Iterator[Any]:
    for version, name, cited in (V3, "v3.1.1", v3), (V5, "v5", v5):
        if cited is not None:
            CITED[version].update(cited.split())
            words = [name, *(f"MQTT-{it}" for it in cited.split()), label.replace(" ", "_")]
            yield pytest.param(version, *values, id=":".join(filter(None, words)))


def table(names: str, *rows: tuple[Any, ...]) -> pytest.MarkDecorator:
    """A row has a label, the statements of 3.1.1, those of 5, and a value for each name."""
    cases = [case for row in rows for case in _in_versions(*row)]
    return pytest.mark.parametrize(("version", *names.split()), cases)


def holds(v3: str | None = None, v5: str | None = None) -> pytest.MarkDecorator:
    return table("", ("", v3, v5))


in_both, in_3, in_5 = holds("", ""), holds(v3=""), holds(v5="")

# For a test in which time must pass. All such tests run at once, and take no fixture but `car`.
waits = pytest.mark.usefixtures("side_by_side")
