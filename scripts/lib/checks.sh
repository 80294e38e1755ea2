# shellcheck shell=sh
# What the scenarios of tests/dax and tests/systemd share. It runs in the guest, under `sh -eu`.
# Each suite defines `admin PATH`, which prints an answer of the admin port.

# What the last `run` printed.
output=/tmp/output

fail() {
  echo "failed: $*" >&2
  exit 1
}

# expect WHAT FOUND PATTERN
expect() {
  # shellcheck disable=SC2254
  case $2 in
    $3) ;;
    *) fail "$1 is '$2', not '$3'" ;;
  esac
}

# expect_in FILE REGEX
expect_in() { grep -q -e "$2" "$1" || fail "$1 lacks '$2'"; }

# run STATUS COMMAND...: the command must end, with that exit status.
run() {
  wanted=$1 found=0
  shift
  echo "\$ $*"
  timeout -s KILL 120 "$@" >$output 2>&1 || found=$?
  cat $output
  expect "the exit status" "$found" "$wanted"
}

# await COMMAND...: repeats it until it succeeds.
await() {
  deadline=$(($(date +%s) + 120))
  until "$@"; do
    [ "$(date +%s)" -lt "$deadline" ] || fail "waited in vain for: $*"
    sleep 0.2
  done
}

# Every value of the key $1 in the JSON on standard input, one to a line.
values() { grep -oE "\"$1\": ?(\"[^\"]*\"|[^,}]*)" | sed 's/^[^:]*: *//; s/"//g'; }

checksum() { md5sum <"$1" | grep -oE '^[0-9a-f]{32}'; }

# A field of the status, or else of its first lane. The keys of error_times repeat the fields' names.
status() { admin v1/status | sed 's/"error_times":{[^}]*}//' | values "$1" | grep -m 1 .; }

# expect_status FIELD PATTERN
expect_status() { expect "$1" "$(status "$1")" "$2"; }

expect_durable_dax() {
  expect_status media dax
  expect_status durable true
}

# post VEHICLE SIZE: posts a blob like no other, and prints its id and its checksum.
post() {
  # Text, because this wget ends a body at its first zero byte.
  base64 /dev/urandom | head -c "$2" >"/tmp/$1.blob"
  answer=$(wget -q -O - --post-file "/tmp/$1.blob" "http://127.0.0.1:8080/v1/vehicles/$1") ||
    fail "a blob of $2 bytes was not accepted"
  echo "$(echo "$answer" | values id) $(checksum "/tmp/$1.blob")"
}

# export_log LOG: exports it to /tmp/export, and lists its blobs in /tmp/exported the way `post` does.
export_log() {
  rm -rf /tmp/export
  run 0 pmgate log export --log "$1" --out /tmp/export
  cat /tmp/export/*.json | values id >/tmp/ids
  md5sum /tmp/export/*.blob | cut -d ' ' -f 1 | paste -d ' ' /tmp/ids - >/tmp/exported
}

# expect_exported FILE: the last export has every blob that the file lists.
expect_exported() {
  [ -s "$1" ] || fail "$1 lists no blob"
  lost=$(awk 'FILENAME == ARGV[1] { found[$0]; next } !($0 in found)' /tmp/exported "$1")
  expect "the list of lost or changed blobs" "$lost" ''
}
