# shellcheck shell=bash
# The unit's sandbox and a blob store, set up as docs/operating.md says.
. tests/systemd/lib.sh

has_store_error() { [ "$(status blob_store_error)" != null ]; }

is_delivered() { [ "$(status backlog_records)" = 0 ]; }

install_package
set_up 'log_size = "16MiB"' 'blob_store = "s3://fleet/blobs"'
# The broker that librdkafka can run within the process.
drop_in pmgate.service '[Service]' \
  'Environment=FAILPOINTS=allow-mock-broker=return PMGATE_KAFKA=test.mock.num.brokers=1'

echo "--- A bucket's credentials and endpoint come from a file that is root's alone"
install -D -m 0600 /dev/stdin /etc/credstore/pmgate.store <<'END'
AWS_ACCESS_KEY_ID=the-test-key
AWS_SECRET_ACCESS_KEY=the-test-secret
AWS_ENDPOINT_URL=http://127.0.0.1:9000
AWS_ALLOW_HTTP=true
AWS_METADATA_ENDPOINT=http://127.0.0.1:1
END
sleep infinity | nc -l -p 9000 >/tmp/request &
run 0 systemctl start pmgate
post truck 2000000 >/posted
await grep -q -a 'Credential=the-test-key/' /tmp/request
expect_private /var/lib/pmgate

echo "--- Without a drop-in, a folder is read-only and the blob waits"
mkdir -p /mnt/blobs
sed -i 's|^blob_store = .*|blob_store = "file:///mnt/blobs/pmgate"|' $settings
run 0 systemctl restart pmgate
await has_store_error
expect_status blob_store_error '*Read-only*'

echo "--- With one, nothing is written beneath the mount point"
drop_in pmgate.service 'ReadWritePaths=/mnt/blobs' 'UMask=0027'
run 0 systemctl restart pmgate
await has_store_error
expect "what is beneath the mount point" "$(ls -A /mnt/blobs)" ''

echo "--- Once it is mounted, the blob arrives without a restart, and the folder's group can read it"
mount -t tmpfs -o mode=755 blobs /mnt/blobs
install -d -o pmgate -g users -m 2750 /mnt/blobs/pmgate
await is_delivered
read -r id sum </posted
expect "the object" "$(checksum "/mnt/blobs/pmgate/$id")" "$sum"
expect "its group and mode" "$(stat -c '%G %a' "/mnt/blobs/pmgate/$id")" 'users 640'
