# shellcheck shell=sh
# A block of a DAX device goes bad under the 5th of 10 blobs, and the gateway runs as the service's
# user. QEMU cannot poison memory, so a file stands in for the kernel's list, and the block's bytes
# stay whole: only a gateway that has read the list counts the blob as lost.
. tests/dax/lib.sh

region=/sys/bus/nd/devices/region0

serve_as_user() {
  start-stop-daemon -S -c pmgate -x /bin/pmgate -- serve --state-dir $state --log "$device" \
    "$@" >$journal 2>&1 &
  gateway=$!
  await admin healthz >/dev/null
}

use_devdax
mkdir /etc
echo "pmgate:x:1000:1000::/:/bin/false" >/etc/passwd
chown pmgate "$device"
chmod 1777 /tmp
serve_as_user --brokers 127.0.0.1:1
ring_start=$(($(status log_bytes) - $(status ring_bytes)))
for _ in $(seq 10); do post truck 20000; done >/tmp/posted
stop
! grep 'WARN.*SIGBUS' $journal || fail "an empty list drew a warning"

export_log "$device"
position=$(find /tmp/export -name '*.blob' | sort | sed -n '5s|.*/0*\(..*\)\.blob|\1|p')
device_start=$(($(cat "/sys/bus/dax/devices/${device#/dev/}/resource") - $(cat $region/resource)))
echo "$(((device_start + ring_start + position + 10000) / 512)) 1" >/tmp/badblocks
mount --bind /tmp/badblocks $region/badblocks

export FAILPOINTS=allow-mock-broker=return
serve_as_user --brokers 127.0.0.1:1 -X test.mock.num.brokers=1
await is_drained
expect_status passed_records 10
expect_status damaged_records 1
# Only root can clear the block, and until then a new blob could land on it.
admin v1/status >/tmp/status
expect_in /tmp/status 'pmgate log clear-bad-blocks'
! admin readyz || fail "it is ready, with a bad block in its ring"
kill -9 "$gateway"
wait "$gateway" || true

# QEMU cannot clear a block either, so the list is emptied as if it had.
umount $region/badblocks
run 0 pmgate log clear-bad-blocks --log "$device"
serve_as_user --brokers 127.0.0.1:1
post truck 20000
stop
