# shellcheck shell=sh
# A DAX device of zeroes becomes a log unasked, and keeps all that was acknowledged when its
# machine dies under load.
. tests/dax/lib.sh

use_devdax
serve --log "$device"
expect_durable_dax
expect_status media_method '*, CLWB, fence'
expect_status log_bytes "$(cat "/sys/bus/dax/devices/${device#/dev/}/size")"
store_or_recover "$device"
