# shellcheck shell=bash
# From a raw namespace to a service whose log outlives a kill, a power cut and a purge.
. tests/systemd/lib.sh

log=/mnt/pmgate/data/log

if is_first_boot; then
  install_package
  run 0 pmgate-provision --apply
  expect_in $output "log = \"$log\""
  set_up "log = \"$log\"" 'media = "dax"' 'log_size = "32MiB"'
  survive_a_kill
  exit
fi

survive_a_boot $log

# The service goes with its mount, and brings it back.
run 0 systemctl stop mnt-pmgate.mount
expect "the service" "$(property ActiveState)" inactive
run 0 systemctl start pmgate
expect_status backlog_records 2

# An upgrade restarts it, and keeps its settings.
before=$(property MainPID)
install_package
has_replaced "$before" || fail "the upgrade left the old gateway running"
expect_status backlog_records 2

mkdir /kept
cp /usr/bin/pmgate /kept
run 0 dpkg --purge pmgate
is_refused || fail "the purge left the port open"
[ ! -e $settings ] || fail "the purge left the settings"
expect "the links to its units" "$(find /etc/systemd/system -type l -name 'pmgate.*')" ''
expect_private $log /var/lib/pmgate/log-id
PATH=$PATH:/kept expect_posted $log
