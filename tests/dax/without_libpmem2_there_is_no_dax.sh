# shellcheck shell=sh
# Without the library, a file on DAX is served as a plain file, and what needs DAX is refused.
. tests/dax/lib.sh

rm /lib/libpmem2.so.1

use_devdax
refuses_to_serve 'DAX needs libpmem2' --log "$device"

use_fsdax
refuses_to_serve 'DAX needs libpmem2' --log /mnt/log --log-size 16MiB --media dax
serve --log /mnt/log --log-size 16MiB
expect_in $journal 'WARN.*without libpmem2 the log is a plain file'
expect_status media file
expect_status durable true
post truck 20000 >/tmp/posted
stop
export_log /mnt/log
expect_exported /tmp/posted
