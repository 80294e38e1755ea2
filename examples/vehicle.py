#!/usr/bin/env python3
"""A vehicle in the standard library: posts each file until the gateway has it, and prints its id.

Usage: vehicle.py URL VEHICLE FILE...
"""

import json
import os
import random
import sys
import time
import uuid
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

WORTH_RETRYING = {408, 409, 429, 500, 502, 503, 504}


def post(url: str, vehicle: str, blob: bytes) -> str:
    """Returns the blob's id once it is durable. Only then may the vehicle delete its copy."""
    # Every attempt has the same key, so a blob whose answer was lost is not stored twice.
    headers = {"Idempotency-Key": str(uuid.uuid4()), "Content-Type": "application/octet-stream"}
    if token := os.environ.get("VEHICLE_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    request = Request(f"{url}/v1/vehicles/{quote(vehicle, safe='')}", blob, headers)

    backoff = 0.5
    while True:
        # At random, so that a fleet that failed at one moment does not come back at one moment.
        wait = random.uniform(0, backoff)
        try:
            with urlopen(request, timeout=120) as answer:
                return str(json.load(answer)["id"])
        except HTTPError as refusal:
            if refusal.code not in WORTH_RETRYING:
                sys.exit(f"{refusal}: {refusal.read().decode()}")
            if (seconds := refusal.headers.get("Retry-After", "")).isdigit():
                wait += int(seconds)
            print(f"{refusal}; trying again in {wait:.1f} s", file=sys.stderr)
        except (OSError, HTTPException) as error:
            print(f"{error}; trying again in {wait:.1f} s", file=sys.stderr)
        time.sleep(wait)
        backoff = min(2 * backoff, 60)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    url, vehicle, *files = sys.argv[1:]
    for file in files:
        print(post(url, vehicle, Path(file).read_bytes()), flush=True)
