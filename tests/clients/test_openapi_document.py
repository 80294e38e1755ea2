"""The document is valid and served, and the judge of answers can fail."""

from dataclasses import replace

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from support.gateway import Serve
from support.http import Answer, ask
from support.openapi import DOCUMENT, check

RECEIPT = Answer(
    "POST", "/v1/vehicles/car", 202, {"content-type": "application/json"}, b'{"id": "a"}'
)
REFUSAL = replace(
    RECEIPT,
    status=503,
    headers={"content-type": "application/problem+json", "retry-after": "2"},
    body=b'{"type": "about:blank", "title": "Unavailable", "status": 503, "detail": "full"}',
)


def test_it_is_valid_openapi_3_1() -> None:
    assert list(OpenAPIV31SpecValidator(DOCUMENT).iter_errors()) == []


def test_both_ports_serve_it(serve: Serve) -> None:
    gateway = serve()
    for address in gateway.address, gateway.admin:
        assert ask(address, "GET", "/openapi.json").json() == DOCUMENT


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (replace(RECEIPT, status=201), "undocumented status"),
        (replace(RECEIPT, body=b"{}"), "'id' is a required property"),
        (replace(RECEIPT, body=b'{"id": "a", "new": 1}'), "'new' was unexpected"),
        (replace(RECEIPT, headers={"content-type": "text/plain"}), "undocumented type"),
        (replace(RECEIPT, headers=RECEIPT.headers | {"new": "1"}), "undocumented headers"),
        (replace(REFUSAL, headers=RECEIPT.headers), "retry-after is missing"),
        (replace(REFUSAL, headers=REFUSAL.headers | {"retry-after": "0"}), "the minimum"),
    ],
)
def test_an_answer_that_strays_from_it_is_caught(answer: Answer, fault: str) -> None:
    with pytest.raises(AssertionError, match=fault):
        check("appendTelemetry", answer)
