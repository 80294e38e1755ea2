# shellcheck shell=bash
# What systemd and the gateway do for each other, with the log in a plain file.
. tests/systemd/lib.sh

watchdog_seconds=10

# answer PORT PATH TOKEN: prints the status of a post.
answer() {
  wget -S -O /dev/null --header "Authorization: Bearer $3" --post-data blob "http://127.0.0.1:$1/$2" 2>&1 |
    awk '/^ *HTTP\// && !seen++ { print $2 }'
}

accepts() { [ "$(answer 8080 v1/vehicles/truck "$1")" = 202 ]; }

token() { echo "$1-0123456789abcdef0123456789abcdef"; }

install_package
expect "the service, once installed," "$(property ActiveState)" inactive
set_up 'log_size = "16MiB"'
drop_in pmgate.service '[Service]' "WatchdogSec=$watchdog_seconds"

echo "--- A socket beyond loopback needs credentials for vehicles"
drop_in pmgate.socket '[Socket]' 'ListenStream=' 'ListenStream=0.0.0.0:8080'
run 1 systemctl start pmgate
await journal_has 'allow-anonymous'
run 0 systemctl stop pmgate.socket

echo "--- A credential is root's alone, and changes at a restart"
mkdir -p /etc/credstore
(umask 077 && token first >/etc/credstore/pmgate.tokens)
sed -i 's/^#tokens = /tokens = /' $settings
run 0 systemctl start pmgate
expect "the answer without a token" "$(answer 8080 v1/vehicles/truck none)" 401
accepts "$(token first)" || fail "the credential was not read"
token second >/etc/credstore/pmgate.tokens
run 0 systemctl restart pmgate
accepts "$(token second)" || fail "the restart kept the old credential"

echo "--- Any other file changes at a reload"
token third >/etc/pmgate/tokens
sed -i 's|^tokens = .*|tokens = "/etc/pmgate/tokens"|' $settings
run 0 systemctl restart pmgate
gateway=$(property MainPID)
good=$(token fourth)
echo "$good" >/etc/pmgate/tokens
run 0 systemctl reload pmgate
await accepts "$good"
await is active pmgate.service
expect "the answer to the old token" "$(answer 8080 v1/vehicles/truck "$(token third)")" 401
expect "the gateway after a reload" "$(property MainPID)" "$gateway"

echo "--- A restart refuses no connection"
# The pause makes sure that some are made while no gateway runs.
drop_in pmgate.service 'ExecStartPre=/bin/sh -c "while [ -e /run/pause ]; do sleep 0.1; done"'
backlog=$(status backlog_records)
: >/run/pause
systemctl restart --no-block pmgate
until is activating pmgate.service; do
  ! is_refused || fail "a connection was refused as the gateway stopped"
done
vehicles=()
for _ in 1 2 3 4 5; do
  exec {connection}<>/dev/tcp/127.0.0.1/8080
  printf 'POST /v1/vehicles/truck HTTP/1.1\r\nHost: pmgate\r\nAuthorization: Bearer %s\r\nContent-Length: 4\r\n\r\nblob' \
    "$good" >&"$connection"
  vehicles+=("$connection")
done
rm /run/pause
for connection in "${vehicles[@]}"; do
  read -r -t 120 line <&"$connection"
  expect "the answer across a restart" "$line" 'HTTP/1.1 202*'
  exec {connection}<&-
done
await has_replaced "$gateway"
expect_status backlog_records $((backlog + 5))

echo "--- The watchdog spares a gateway whose Kafka is down"
gateway=$(property MainPID)
outlived_the_watchdog() {
  expect "the gateway" "$(property MainPID)" "$gateway"
  [ "$(property WatchdogTimestampMonotonic)" -gt $((since + 3 * watchdog_seconds * 1000000)) ]
}
since=$(property ExecMainStartTimestampMonotonic)
await outlived_the_watchdog
expect_status kafka_up false

echo "--- It ends one that hangs whole"
kill -STOP "$gateway"
await has_replaced "$gateway"
await journal_has "result 'watchdog'"

echo "--- And one of which only a lane hangs"
# The freezer of cgroup v1 can stop a single thread.
gateway=$(property MainPID)
mkdir /run/freezer
mount -t cgroup -o freezer freezer /run/freezer
mkdir /run/freezer/lane
grep -l '^lane$' "/proc/$gateway"/task/*/comm | cut -d / -f 5 >/run/freezer/lane/tasks
expect_in /run/freezer/lane/tasks .
echo FROZEN >/run/freezer/lane/freezer.state
await is deactivating pmgate.service
expect "the reason" "$(property Result)" watchdog
echo THAWED >/run/freezer/lane/freezer.state
await has_replaced "$gateway"
expect_status backlog_records $((backlog + 5))
expect_private /var/lib/pmgate

echo "--- A stop closes the port"
run 0 systemctl stop pmgate
await is_refused

echo "--- A drain waits for Kafka as long as it takes"
drop_in pmgate.service "TimeoutStopSec=$watchdog_seconds"
run 0 systemctl start pmgate
gateway=$(property MainPID)
pmgate drain &
order=$!
is_draining() { [ "$(status draining)" = true ]; }
await is_draining
since=$(property WatchdogTimestampMonotonic)
await outlived_the_watchdog
expect "the answer in a drain" "$(answer 8080 v1/vehicles/truck "$good")" 503
kill $order

echo "--- Neither systemd nor a vehicle nor an upgrade undoes it"
# The broker that librdkafka can run within the process.
drop_in pmgate.service 'Environment=FAILPOINTS=allow-mock-broker=return PMGATE_KAFKA=test.mock.num.brokers=1'
run 0 systemctl restart pmgate
run 0 pmgate drain
await is_refused
install_package
expect "the service" "$(property ActiveState) $(property Result)" 'inactive success'
is_refused || fail "the port is open again"
run 0 pmgate log inspect --state-dir /var/lib/pmgate --json
expect "the backlog" "$(values backlog_records <$output | head -n 1)" 0

run 0 systemctl start pmgate
accepts "$good" || fail "a start did not put the gateway back into service"
