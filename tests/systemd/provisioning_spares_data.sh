# shellcheck shell=bash
# The provisioning script changes nothing unasked, and nothing that holds data when asked.
. tests/systemd/lib.sh

provision=/unpacked/usr/sbin/pmgate-provision
mkdir -p /mnt /unpacked
dpkg-deb --fsys-tarfile /pmgate.deb | busybox tar -x -C /unpacked ./usr/sbin
systemd-sysusers --inline 'u kafka' 'u elasticsearch'

# A change of mode and mkfs both write within a device's first MiB.
host() {
  ndctl list && find /etc/systemd/system /etc/udev /mnt && head -c 1M /dev/pmem0 | md5sum
}

# changes_nothing STATUS REGEX OPTION...
changes_nothing() {
  local before
  before=$(host)
  run "$1" $provision "${@:3}"
  expect_in $output "$2"
  [ "$(host)" = "$before" ] || fail "that changed the host"
}

changes_nothing 0 'mkfs.ext4' --for kafka
changes_nothing 1 'there is no user nobody-here' --for kafka --owner nobody-here --apply
changes_nothing 1 '/tests is in use' --for kafka --mount /tests --apply

# One byte, far from any signature.
printf x | dd of=/dev/pmem0 bs=1 seek=$((40 << 20)) conv=fsync status=none
changes_nothing 1 'namespace0.0 .* holds data' --for kafka --apply
mkfs.ext4 -q -F /dev/pmem0
changes_nothing 1 'holds data: ext4' --for kafka --on namespace0.0 --apply

# Disabled, it looks like free room to the kernel and to ndctl.
before=$(host)
run 0 ndctl disable-namespace namespace0.0
run 1 $provision --for kafka --apply
expect_in $output 'namespace0.0 .* may hold data'
run 0 ndctl enable-namespace namespace0.0
[ "$(host)" = "$before" ] || fail "that changed the host"

# Two programs share a region. The second takes only what the first left.
make_labels
run 0 $provision --for kafka --size 48M --apply
expect_in $output 'log.dirs=/mnt/kafka/data$'
echo segment >/mnt/kafka/data/file
run 0 $provision --for elasticsearch --mount /srv/search-1 --apply
expect_in $output 'path.data: /srv/search-1/data$'
expect "the folders" "$(stat -c '%U %a' /mnt/kafka/data /srv/search-1/data | xargs)" \
  'kafka 700 elasticsearch 700'
expect "the number of DAX mounts" "$(grep -c dax=always /proc/mounts)" 2
run 0 systemctl stop mnt-kafka.mount
changes_nothing 1 'nothing can be taken' --for kafka --mount /mnt/more --apply
run 0 systemctl start mnt-kafka.mount
expect "Kafka's file" "$(cat /mnt/kafka/data/file)" segment

# QEMU has no Optane modules. A stand-in for ipmctl shows only when a goal would be set.
run 0 systemctl stop mnt-kafka.mount 'srv-search\x2d1.mount'
echo ACPI0012:00 >/sys/bus/acpi/drivers/nfit/unbind
run 1 $provision --apply
expect_in $output 'install ipmctl'
cat >/usr/bin/ipmctl <<'IPMCTL'
#!/bin/sh
case $* in
  'show -region') cat /tmp/regions ;;
  create*) echo "$*" >/tmp/goal ;;
esac
IPMCTL
chmod +x /usr/bin/ipmctl
echo '0x0000 | 0x2aba7f4828ef2ccc | AppDirect | 756.000 GiB | 0.000 GiB | Locked' >/tmp/regions
run 1 $provision --apply
echo 'There are no Regions defined in the system.' >/tmp/regions
run 0 $provision
[ ! -e /tmp/goal ] || fail "a goal was set over a region, or without --apply"
run 0 $provision --apply
expect_in /tmp/goal 'PersistentMemoryType=AppDirect'
