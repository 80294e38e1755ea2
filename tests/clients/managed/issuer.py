"""An OAuth issuer that knows one client, and the key with which all such issuers sign."""

import base64
import json
import math
import secrets
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from werkzeug.wrappers import Request, Response

from support import TIMEOUT
from support.credentials import Identity

from .web import serving

NAME, AUDIENCE = "test-issuer", "kafka"
# Seconds. A broker takes a new login on a connection at most once a second.
SHORT_LIFE = 4


def _base64url(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def json_answer(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content), status, mimetype="application/json")


def new_secret() -> str:
    """With characters that a form's encoding would change."""
    return f"{secrets.token_hex()}+/:~="


class SigningKey:
    def __init__(self) -> None:
        self._key = rsa.generate_private_key(65537, 2048)

    def jwks(self, _: Request) -> Response:
        modulus = _base64url(self._key.public_key().public_numbers().n.to_bytes(256))
        return json_answer({"keys": [{"kty": "RSA", "kid": "1", "n": modulus, "e": "AQAB"}]})

    def sign(self, **claims: object) -> str:
        head = {"alg": "RS256", "typ": "JWT", "kid": "1"}
        signed = ".".join(_base64url(json.dumps(part).encode()) for part in (head, claims))
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), SHA256())
        return f"{signed}.{_base64url(signature)}"


@dataclass(frozen=True)
class Token:
    text: str
    issued: float
    expires: int


@dataclass(frozen=True)
class Asked:
    at: float
    method: str
    authorization: str
    form: dict[str, str]


class Issuer:
    """A test may change its attributes while it runs."""

    def __init__(self, key: SigningKey, cleanup: ExitStack, tls: Identity | None) -> None:
        self._key, self._ended = key, threading.Event()
        self.client_id, self.secret = f"client-{uuid.uuid4().hex[:12]}", new_secret()
        self.life, self.audience = 3600, AUDIENCE
        # Makes the answer that hands out a token.
        self.answer: Callable[[str], Response] = self.grant
        self.requests: list[Asked] = []
        self.tokens: list[Token] = []
        self.web = cleanup.enter_context(serving(self._handle, tls))
        self.url = f"{self.web.url}/token"
        cleanup.callback(self._ended.set)

    def properties(self) -> dict[str, str]:
        return {
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": self.url,
            "sasl.oauthbearer.client.id": self.client_id,
            "sasl.oauthbearer.client.secret": self.secret,
        }

    def basic_credentials(self) -> str:
        return base64.b64encode(f"{self.client_id}:{self.secret}".encode()).decode()

    def secrets(self) -> list[str]:
        """All that must never be shown. A token's signature stands for the token."""
        signatures = [it.text.split(".")[2] for it in self.tokens]
        return [self.secret[:32], self.basic_credentials(), *signatures]

    def expired(self) -> int:
        """How many of its tokens have expired."""
        return sum(it.expires < time.time() for it in self.tokens)

    def grant(self, token: str) -> Response:
        return json_answer({"access_token": token, "token_type": "Bearer", "expires_in": self.life})

    def hang(self, _: str) -> Response:
        self._ended.wait(TIMEOUT)
        return Response(status=503)

    def _handle(self, request: Request) -> Response:
        now, authorization = time.time(), request.headers.get("Authorization", "")
        self.requests.append(Asked(now, request.method, authorization, request.form.to_dict()))
        if authorization != f"Basic {self.basic_credentials()}":
            return json_answer({"error": "invalid_client"}, 401)
        if request.form.get("grant_type") != "client_credentials":
            return json_answer({"error": "unsupported_grant_type"}, 400)
        expires = math.ceil(now) + self.life
        claims = {"iss": NAME, "aud": self.audience, "sub": self.client_id, "jti": uuid.uuid4().hex}
        token = Token(self._key.sign(**claims, iat=int(now), exp=expires), now, expires)
        self.tokens.append(token)
        return self.answer(token.text)


@contextmanager
def running_issuer(key: SigningKey, tls: Identity | None = None) -> Iterator[Issuer]:
    with ExitStack() as cleanup:
        yield Issuer(key, cleanup, tls)
