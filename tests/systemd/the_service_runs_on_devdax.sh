# shellcheck shell=bash
# From a region's free room to a service whose log outlives a kill and a power cut.
. tests/systemd/lib.sh

if is_first_boot; then
  install_package
  make_labels
  run 0 pmgate-provision --mode devdax --apply
  expect_in $output 'log = "/dev/pmgate"'
  set_up 'log = "/dev/pmgate"' 'media = "dax"'
  survive_a_kill
  exit
fi

survive_a_boot /dev/pmgate
run 0 systemctl stop pmgate
expect_posted /dev/pmgate

# With the gateway's own files gone, the namespace is all that tells of the log.
rm /etc/udev/rules.d/70-pmgate.rules /etc/systemd/system/pmgate.service.d/dax.conf
run 1 pmgate-provision --mode devdax --apply
expect_in $output 'has a log already'
rm /var/lib/pmgate/log-id
run 1 pmgate-provision --mode devdax --apply
expect_in $output 'may hold data: it is a DAX device'
expect_posted /dev/pmgate

# Erased as docs/security.md says, it is all zeroes, and can be taken again.
run 0 ndctl create-namespace --force --reconfig "$(ndctl list | values dev)" --mode raw
disk=/dev/$(values blockdev <$output)
udevadm settle
run 0 blkdiscard --zeroout --force "$disk"
run 0 pmgate-provision
expect_in $output 'namespace.* can be taken'
