# shellcheck shell=sh
# A log in a file on DAX keeps all that was acknowledged when its machine dies under load.
. tests/dax/lib.sh

use_fsdax
serve --log /mnt/log --log-size 64MiB
expect_durable_dax
expect_status media_method '*, CLWB, fence'
store_or_recover /mnt/log
