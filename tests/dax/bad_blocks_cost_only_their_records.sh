# shellcheck shell=sh
# Two blocks go bad under a backlog of 20 blobs: one within the 5th, and one that holds the end of
# the 10th and the header of the 11th. A load from either would raise SIGBUS.
. tests/dax/lib.sh

id_of() { sed -n "$1s/ .*//p" /tmp/posted; }

# An exported blob is named for its position.
position_of() { find /tmp/export -name '*.blob' | sort | sed -n "$1s|.*/0*\(..*\)\.blob|\1|p"; }

# Has the kernel mark the block under the position $1 as bad.
spoil() {
  block=$(((ring_start + $1) / 4096))
  on_device=$(debugfs -R "bmap /log $block" "$device" 2>/dev/null)
  echo "$((on_device * 8)) 8" >"/sys/block/${device#/dev/}/badblocks"
  run 1 dd if=/mnt/log of=/dev/null bs=4096 skip="$block" count=1
  expect_in $output 'Input/output error'
}

use_fsdax
serve --log /mnt/log --log-size 16MiB
ring_start=$(($(status log_bytes) - $(status ring_bytes)))
for _ in $(seq 20); do post truck 20000; done >/tmp/posted
stop
export_log /mnt/log
[ $(($(position_of 11) % 4096)) -ge 512 ] || fail "the 10th and 11th blobs share no block"
sync
spoil $(($(position_of 5) + 10000))
spoil "$(position_of 11)"

run 1 pmgate log verify --log /mnt/log --json
expect "the number of valid blobs" "$(values sound_records <$output)" 17
expect "the damage's ids" "$(values id <$output | xargs)" "$(id_of 5) $(id_of 10) null"
expect "the damage's positions" "$(values position <$output | xargs)" \
  "$(position_of 5) $(position_of 10) $(position_of 11)"

export_log /mnt/log
sed '5d; 10d; 11d' /tmp/posted >/tmp/valid
expect_exported /tmp/valid

serve_with_kafka --log /mnt/log
expect_durable_dax
await is_drained
expect_status passed_records 20
expect_status damaged_records 3
expect "the number of files set aside" "$(find $state/damaged -type f -size +0 | wc -l)" 3

# Each blob is checked on its way out, so one that the same places spoiled would be counted.
lap_the_ring
expect_status damaged_records 3
stop
run 0 pmgate log verify --log /mnt/log
