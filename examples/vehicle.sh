#!/bin/sh
# A vehicle in curl: posts one file, and prints the gateway's answer.
# Usage: vehicle.sh URL VEHICLE FILE [CURL_OPTION...]
set -eu
url=$1 vehicle=$2 file=$3
shift 3
key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')

# curl obeys Retry-After, and the key keeps a retry from being stored twice.
curl --silent --show-error --fail-with-body --write-out '\n' --retry 8 --retry-connrefused \
  --header "Idempotency-Key: $key" --header 'Content-Type: application/octet-stream' \
  --data-binary "@$file" "$@" "$url/v1/vehicles/$vehicle"
