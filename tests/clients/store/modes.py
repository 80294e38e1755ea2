"""Marks that give a test its `delivery`. The mode that is not first is left to the full run."""

import pytest


def _first(mode: str, other: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("delivery", [mode, pytest.param(other, marks=pytest.mark.full)])


BOTH_MODES = pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
AT_LEAST_ONCE_FIRST = _first("at-least-once", "exactly-once")
EXACTLY_ONCE_FIRST = _first("exactly-once", "at-least-once")
