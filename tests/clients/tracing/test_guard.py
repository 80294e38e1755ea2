"""The routes that name vehicles or rewind are guarded."""

from pathlib import Path

from support.gateway import Serve
from support.http import ask

from .tools import EVER, Tools, deliver, in_topic

# As a client beyond loopback would name the gateway.
AFAR = {"Host": "gateway.example"}
TOKEN = "a-token-of-the-operators"


def test_only_a_local_program_or_the_bearer_of_a_token_may_trace_or_rewind(
    serve: Serve, tools: Tools, tmp_path: Path
) -> None:
    (tokens := tmp_path / "tokens").write_text(TOKEN)
    gateway = serve("--admin-tokens", tokens)
    blobs = deliver(gateway, 1, vehicle="private-car")
    rewind = "POST", f"/v1/lanes/{gateway.topic}/rewind", b'{"since": 0}'
    reads = [("GET", route, b"") for route in ("/v1/vehicles", "/v1/blobs")]

    for status, headers in [
        (401, AFAR),
        (401, AFAR | {"Authorization": "Bearer wrong"}),
        (401, AFAR | {"Sec-Fetch-Site": "same-origin"}),
        (403, {"Origin": "https://page.example"}),
        (403, {"Sec-Fetch-Site": "cross-site"}),
    ]:
        for request in *reads, rewind:
            answer = ask(gateway.admin, *request, headers)
            assert answer.status == status, (headers, answer)
            assert b"private-car" not in answer.body
    own_page = {"Sec-Fetch-Site": "same-origin"}
    assert ask(gateway.admin, *rewind, own_page).status == 403
    assert in_topic(gateway) == blobs
    for route in "/v1/status", "/metrics", "/v1/trend":
        assert b"private-car" not in ask(gateway.admin, "GET", route).body

    for headers in own_page, AFAR | {"Authorization": f"Bearer {TOKEN}"}:
        for request in reads:
            assert b"private-car" in ask(gateway.admin, *request, headers).body
    tools.steer(gateway, "lane", "rewind", gateway.topic, "--since", EVER, "--token-file", tokens)
    assert in_topic(gateway) == blobs * 2
