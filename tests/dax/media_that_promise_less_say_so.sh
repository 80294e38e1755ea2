# shellcheck shell=sh
# A RAM disk is not durable, and DAX on a partition has no list of bad blocks.
. tests/dax/lib.sh

insmod /modules/brd.ko rd_nr=1 rd_size=32768
serve --log /dev/ram0
expect_status durable false
stop
expect_in $journal 'on a device in volatile memory'
rm -r $state

set_mode fsdax
# One partition from 2 MiB on, which keeps it aligned for DAX.
printf 'n\np\n1\n4096\n+64M\nw\n' | fdisk "$device" >/dev/null
device=${device}p1
await test -b "$device"
make_ext4
mount -t ext4 -o dax "$device" /mnt
serve --log /mnt/log --log-size 16MiB
expect_durable_dax
stop
expect_in $journal 'has no list of its bad blocks'
