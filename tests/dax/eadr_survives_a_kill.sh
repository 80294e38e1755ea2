# shellcheck shell=sh
# Where the firmware says that the CPU's caches are persistent, no line is flushed.
. tests/dax/lib.sh

use_fsdax
serve --log /mnt/log --log-size 64MiB
expect_durable_dax
expect_status media_method '*, no flush, fence (eADR)'
store_or_recover /mnt/log
