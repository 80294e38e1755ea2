#!/usr/bin/env python3
"""A vehicle in gRPC: sends files down one stream, and prints the id of each once it is durable.

Usage: grpc_vehicle.py HOST:PORT VEHICLE FILE...
Needs: pip install grpcio grpcio-tools
"""

import sys
from pathlib import Path

import grpc

# grpcio-tools compiles the proto on the spot, and looks for it on the module path.
sys.path.append(str(Path(__file__).resolve().parent.parent / "api"))
messages, services = grpc.protos_and_services("ingest.proto")


def send(address: str, vehicle: str, files: list[str]) -> None:
    requests = (
        messages.AppendRequest(vehicle=vehicle, payload=Path(file).read_bytes()) for file in files
    )
    with grpc.insecure_channel(address) as channel:
        # Requests do not wait for responses, which come in the same order.
        for response in services.IngestStub(channel).AppendStream(requests):
            print(response.id, flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    try:
        send(sys.argv[1], sys.argv[2], sys.argv[3:])
    except grpc.RpcError as refusal:
        # The vehicle keeps every file that got no id.
        sys.exit(f"{refusal.code().name}: {refusal.details()}")
