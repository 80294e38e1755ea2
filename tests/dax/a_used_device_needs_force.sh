# shellcheck shell=sh
# A device that holds a file system is left as it is, until `pmgate log format --force`.
. tests/dax/lib.sh

# needs_force MODE MEDIA. A DAX device cannot be read(2), so it is filled and compared as fsdax.
needs_force() {
  set_mode fsdax
  make_ext4
  before=$(checksum "$device")

  set_mode "$1"
  refuses_to_serve 'not a log, and was left untouched' --log "$device"
  run 1 pmgate log format --log "$device"
  expect_in $output 'Add --force'
  set_mode fsdax
  expect "the device's checksum" "$(checksum "$device")" "$before"

  set_mode "$1"
  run 0 pmgate log format --log "$device" --force
  serve_with_kafka --log "$device"
  expect_status media "$2"
  expect_status durable true
  post truck 20000
  await is_drained
  expect_status passed_records 1
  expect_status damaged_records 0
  stop

  # The comparison above did cover the bytes that a format writes.
  set_mode fsdax
  expect "the start of the device" "$(head -c 5 "$device")" PMLOG
}

needs_force devdax dax
needs_force fsdax file
