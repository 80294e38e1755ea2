"""api/openapi.json, and the judge of whether an answer keeps to it."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema import Draft202012Validator

from support import ROOT
from support.http import Answer

DOCUMENT = json.loads((ROOT / "api/openapi.json").read_text())
# HTTP's own, which the document leaves out.
PLAIN_HEADERS = {"connection", "content-length", "content-type", "date", "transfer-encoding"}

# The status that each answer is meant to have, and the answer.
Provoked = Iterator[tuple[int, Answer]]


def _resolved(node: Any) -> Any:
    """Without references, and with every object closed.

    The document lets an answer gain fields, for the sake of old clients. Today's server must
    have none that today's document lacks.
    """
    if isinstance(node, list):
        return [_resolved(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        kind, name = node["$ref"].removeprefix("#/components/").split("/")
        return _resolved(DOCUMENT["components"][kind][name])
    closed = {"additionalProperties": False} if "properties" in node else {}
    return {key: _resolved(value) for key, value in node.items()} | closed


# By operationId, each with its `method` and `path`.
OPERATIONS: dict[str, Any] = {
    operation["operationId"]: operation | {"method": method.upper(), "path": path}
    for path, item in _resolved(DOCUMENT["paths"]).items()
    for method, operation in item.items()
    if method != "servers"
}


def check(operation_id: str, answer: Answer) -> None:
    operation = OPERATIONS[operation_id]
    assert answer.method == operation["method"]
    assert re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", operation["path"]), answer.target.split("?")[0])
    assert str(answer.status) in operation["responses"], f"an undocumented status: {answer}"
    response = operation["responses"][str(answer.status)]
    _check_headers(response.get("headers", {}), answer)
    if answer.method != "HEAD":
        _check_body(response.get("content", {}), answer)


def hold(operation_id: str, *provoked: Iterable[tuple[int, Answer]]) -> None:
    """Each answer keeps to the document, and together they have every status that it lists."""
    seen = set()
    for group in provoked:
        for status, answer in group:
            assert answer.status == status, answer
            check(operation_id, answer)
            seen.add(str(status))
    assert seen == OPERATIONS[operation_id]["responses"].keys()


def _check_headers(documented: dict[str, Any], answer: Answer) -> None:
    documented = {name.lower(): header for name, header in documented.items()}
    unknown = answer.headers.keys() - documented.keys() - PLAIN_HEADERS
    assert not unknown, f"undocumented headers: {unknown}"
    for name, header in documented.items():
        if (value := answer.headers.get(name)) is None:
            assert not header.get("required"), f"the header {name} is missing"
        else:
            is_number = header["schema"]["type"] == "integer"
            _validate(header["schema"], int(value) if is_number else value)


def _check_body(content: dict[str, Any], answer: Answer) -> None:
    if not content:
        assert not answer.body, f"an undocumented body: {answer}"
        return
    media_type = answer.headers.get("content-type", "").split(";")[0]
    assert media_type in content, f"an undocumented type: {answer}"
    if schema := content[media_type].get("schema"):
        _validate(schema, answer.json() if media_type.endswith("json") else answer.body.decode())
    if media_type == "application/problem+json":
        assert answer.json()["status"] == answer.status


def _validate(schema: Any, value: Any) -> None:
    errors = Draft202012Validator(schema).iter_errors(value)
    faults = [f"{error.json_path}: {error.message}" for error in errors]
    assert not faults, "\n".join(faults)
