# shellcheck shell=sh
# Another file fills the btrfs volume under the log. A log made here is not copied on write, and
# goes on. One that was copied here fails, says why, and recovers when there is room again.
. tests/dax/lib.sh

fill_volume() {
  for name in 1 2 3; do
    dd if=/dev/zero of="/mnt/filler$name" bs=64k 2>/dev/null || true
    sync
  done
}

is_refused() { ! (post truck 200000 >>/tmp/posted); }

for module in libcrc32c raid6_pq xor zstd_compress btrfs; do insmod "/modules/$module.ko"; done
await test -b /dev/pmem0
mkfs.btrfs --quiet --metadata single /dev/pmem0
mount -t btrfs /dev/pmem0 /mnt

serve --log /mnt/log --log-size 16MiB
fill_volume
for _ in $(seq 10); do post truck 200000; done >/tmp/posted
stop
! grep 'copied on write' $journal || fail "a new log is copied on write"

rm /mnt/filler*
sync
cat /mnt/log >/mnt/copy
serve --log /mnt/copy
expect_in $journal 'copied on write'
fill_volume
await is_refused
expect_status log_error '/mnt/copy: *No space left*'
rm /mnt/filler*
sync
await has_status log_error null
post truck 200000 >>/tmp/posted
stop
export_log /mnt/copy
expect_exported /tmp/posted
