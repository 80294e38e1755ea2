# shellcheck shell=bash
# What the scenarios share. They run in the guest, as root, under `bash -eu`.
. scripts/lib/checks.sh

export SYSTEMD_PAGER='' SYSTEMD_COLORS=0
settings=/etc/pmgate/pmgate.toml

admin() { wget -q -O - "http://127.0.0.1:8081/$1" 2>/dev/null; }

# --- The host

install_package() { run 0 dpkg --install /pmgate.deb; }

# set_up LINE...: adds them to the sample settings, ahead of its tables.
set_up() { printf '%s\n' "$@" "$(cat $settings)" >$settings; }

# drop_in UNIT LINE...
drop_in() {
  mkdir -p "/etc/systemd/system/$1.d"
  printf '%s\n' "${@:2}" >>"/etc/systemd/system/$1.d/test.conf"
  systemctl daemon-reload
}

# Turns the namespace that spans a region without labels into free room.
make_labels() {
  run 0 ndctl disable-region region0
  run 0 ndctl init-labels --force nmem0
  run 0 ndctl enable-region region0
  udevadm settle
}

# --- The service

property() { systemctl show --value --property "$1" pmgate.service; }

# is STATE UNIT
is() { [ "$(systemctl show --value --property ActiveState "$2")" = "$1" ]; }

# Whether a gateway other than the process $1 is ready.
has_replaced() { [ "$(property MainPID)" != "$1" ] && is active pmgate.service; }

# is_refused_at PORT
is_refused_at() { ! (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

is_refused() { is_refused_at 8080; }

journal_has() { journalctl --unit pmgate | grep -q -e "$1"; }

# Only the gateway's user may read or enter what is at or below each path.
expect_private() {
  expect "what others own or may use" \
    "$(find -H "$@" \( ! -user pmgate -o -type d ! -perm 700 -o ! -type d ! -perm 600 \) -ls)" ''
}

# --- A service on persistent memory, in two boots

is_first_boot() { [ ! -e /posted ]; }

# Starts it for the first time, and kills it with a blob that it has acknowledged.
survive_a_kill() {
  local before
  run 0 systemctl enable --now pmgate
  # At once: systemctl returns only when the gateway is ready.
  expect_durable_dax
  before=$(property MainPID)
  expect "the gateway's user" "$(stat -c %U "/proc/$before")" pmgate
  expect_in "/proc/$before/status" '^Seccomp:.2'
  expect_in "/proc/$before/limits" '^Max open files *131072 '

  post truck 245760 >/posted
  kill -KILL "$before"
  # It waits in the socket for the next gateway.
  post truck 20000 >>/posted
  await has_replaced "$before"
  expect "the number of restarts" "$(property NRestarts)" 1
  expect_status backlog_records 2
  sync
}

# survive_a_boot LOG
survive_a_boot() {
  expect "the service" "$(property ActiveState)" active
  expect_durable_dax
  expect_status backlog_records 2
  expect_private "$1" /var/lib/pmgate
}

# expect_posted LOG: the stopped log has all that was posted.
expect_posted() {
  export_log "$1"
  expect_exported /posted
}
