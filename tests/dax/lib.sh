# shellcheck shell=sh
# What the scenarios share. They run in the guest, under busybox's `sh -eu`.

state=/tmp/state
# What the last `run` printed, and what the last gateway did.
output=/tmp/output
journal=/tmp/journal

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

# --- The NVDIMM

is_first_boot() { [ ! -e /acknowledged ]; }

# Puts the NVDIMM into the mode fsdax or devdax, and its node into $device. In both modes the
# device begins at the same byte, and a change of mode keeps what it holds.
set_mode() {
  await test -e /sys/bus/nd/devices/namespace0.0
  ndctl create-namespace --force --reconfig namespace0.0 --mode "$1" --align 2M >/tmp/namespace
  device=/dev/$(values '(block|char)dev' </tmp/namespace)
  await test -e "$device"
}

make_ext4() { mkfs.ext4 -q -F -b 4096 "$device"; }

# Mounts ext4 with DAX on /mnt.
use_fsdax() {
  device=/dev/pmem0
  if is_first_boot; then
    set_mode fsdax
    make_ext4
  fi
  await test -b "$device"
  mount -t ext4 -o dax "$device" /mnt
}

use_devdax() {
  device=/dev/dax0.0
  if is_first_boot; then set_mode devdax; fi
  await test -c "$device"
}

# --- The gateway

# Starts it, with Kafka away, and waits until it is ready.
serve() {
  echo "\$ pmgate serve $*"
  pmgate serve --state-dir $state --brokers 127.0.0.1:1 "$@" >$journal 2>&1 &
  gateway=$!
  await admin readyz >/dev/null
}

# With the broker that librdkafka can run within the process.
serve_with_kafka() {
  export FAILPOINTS=allow-mock-broker=return
  serve -X test.mock.num.brokers=1 "$@"
}

# refuses_to_serve REASON SETTING...
refuses_to_serve() {
  reason=$1
  shift
  run 1 pmgate serve --state-dir $state --brokers 127.0.0.1:1 "$@"
  expect_in $output "$reason"
}

stop() {
  kill "$gateway"
  found=0
  wait "$gateway" || found=$?
  gateway=''
  cat $journal
  expect "the gateway's exit status" "$found" 0
}

gateway=''
trap '[ -z "$gateway" ] || cat $journal' EXIT

admin() {
  kill -0 "$gateway" 2>/dev/null || fail "the gateway has died"
  wget -q -O - "http://127.0.0.1:8081/$1" 2>/dev/null
}

# A field of the status, or else of its first lane.
status() { admin v1/status | values "$1" | grep -m 1 .; }

# expect_status FIELD PATTERN
expect_status() { expect "$1" "$(status "$1")" "$2"; }

expect_durable_dax() {
  expect_status media dax
  expect_status durable true
}

is_drained() {
  admin v1/status >/tmp/status && [ "$(values backlog_records </tmp/status | head -n 1)" = 0 ]
}

# post VEHICLE SIZE: posts a blob like no other, and prints its id and its checksum.
post() {
  # Text, because this wget ends a body at its first zero byte.
  base64 /dev/urandom | head -c "$2" >"/tmp/$1.blob"
  answer=$(wget -q -O - --post-file "/tmp/$1.blob" "http://127.0.0.1:8080/v1/vehicles/$1") ||
    fail "a blob of $2 bytes was not accepted"
  echo "$(echo "$answer" | values id) $(checksum "/tmp/$1.blob")"
}

# Exports the log $1 to /tmp/export, and lists its blobs in /tmp/exported the way `post` does.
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

# Posts the ring's size over again, and waits until all of it has gone to Kafka.
lap_the_ring() {
  goal=$(($(status passed_bytes) + $(status ring_bytes)))
  # A third of the ring at a time, so that it is never full.
  count=$(($(status ring_bytes) / 3 / 245760 + 1))
  for _ in 1 2 3; do
    run 0 pmgate load --url http://127.0.0.1:8080 --size 245760 --count $count --connections 4 \
      --duration 100s --json
    expect "the number of blobs accepted" "$(values accepted <$output)" $count
    await is_drained
  done
  [ "$(status passed_bytes)" -gt "$goal" ] || fail "less than a lap has left the backlog"
}

# --- A kill in two boots

# On the first boot, has the running gateway store blobs until the host kills the guest. On the
# second, checks its log $1 against the acknowledgements that the host saw.
store_or_recover() {
  if is_first_boot; then
    for vehicle in 1 2 3 4; do drive "$vehicle" & done
    wait $!
    fail "the load ended before the kill"
  fi
  backlog=$(status backlog_records)
  acknowledged=$(wc -l </acknowledged)
  [ "$backlog" -ge "$acknowledged" ] || fail "of $acknowledged blobs, $backlog are in the backlog"
  expect_status damaged_records 0
  post after-the-kill 5000 >>/acknowledged
  stop
  export_log "$1"
  expect_exported /acknowledged
  expect "the number of exported blobs" "$(wc -l </tmp/exported)" $((backlog + 1))
}

# Sizes run from under a cache line to a real blob's, and end anywhere in a line. Four vehicles
# cannot fill 64 MiB.
drive() {
  for round in $(seq 40); do
    for size in 1 4000 30000 245760; do
      blob=$(post "vehicle-$1" $((size + round + $1 * 7))) || {
        # The other vehicles go on, so the scenario's own end would come after the kill.
        cat $journal
        fail "GUEST FAILED under load"
      }
      echo "ACKNOWLEDGED $blob."
    done
  done
}
