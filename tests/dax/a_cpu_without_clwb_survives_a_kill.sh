# shellcheck shell=sh
# The same binary runs on a CPU that has nothing beyond SSE2 stores and CLFLUSH.
. tests/dax/lib.sh

use_fsdax
serve --log /mnt/log --log-size 64MiB
expect_durable_dax
expect_status media_method 'SSE2 stores, CLFLUSH, fence'
store_or_recover /mnt/log
