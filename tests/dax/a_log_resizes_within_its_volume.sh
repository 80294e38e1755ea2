# shellcheck shell=sh
# An empty log on fsdax grows and shrinks. A size beyond its volume is refused, and costs nothing.
. tests/dax/lib.sh

# serve_at MIB
serve_at() {
  serve_with_kafka --log /mnt/log --log-size "$1MiB"
  expect_durable_dax
  expect_status log_bytes $(($1 << 20))
  expect "the file's size" "$(stat -c %s /mnt/log)" $(($1 << 20))
}

use_fsdax
refuses_to_serve 'no space left on its volume' --log /mnt/log --log-size 1GiB
expect "what the volume holds" "$(ls -A /mnt)" lost+found

serve_at 16
log_id=$(status log_id)
stop

refuses_to_serve 'no space left on its volume' --log /mnt/log --log-size 1GiB
expect "the file's size" "$(stat -c %s /mnt/log)" $((16 << 20))

for size in 20 16; do
  serve_at $size
  expect_status log_id "$log_id"
  lap_the_ring
  expect_status damaged_records 0
  stop
done
