# shellcheck shell=sh
# What the scenarios share. They run in the guest, under busybox's `sh -eu`.
. scripts/lib/checks.sh

state=/tmp/state
# That folder is in memory, so a gateway is durable only if no blob can move there.
export PMGATE_PARKED_SIZE=0
# What the last gateway did.
journal=/tmp/journal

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

has_status() { [ "$(status "$1")" = "$2" ]; }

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

is_drained() {
  admin v1/status >/tmp/status && [ "$(values backlog_records </tmp/status | head -n 1)" = 0 ]
}

# Posts the ring's size over again, and waits until all of it has gone to Kafka.
lap_the_ring() {
  goal=$(($(status passed_bytes) + $(status ring_bytes)))
  # A third of the ring at a time, so that it is never full.
  count=$(($(status ring_bytes) / 3 / 245760 + 1))
  for _ in 1 2 3; do
    run 0 pmgate load --url http://127.0.0.1:8080 --size 245760 --count $count --connections 4 \
      --duration 100s --json
    expect "the number of blobs accepted" "$(values accepted <$output | head -n 1)" $count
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
