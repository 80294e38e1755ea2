# shellcheck shell=bash
# pmgate-mqtt.socket is off until it is enabled, and then opens and closes with pmgate.socket.
. tests/systemd/lib.sh

# Opens $connection, and sends a CONNECT of version 3.1.1 and a publish of QoS 1.
send_publish() {
  exec {connection}<>/dev/tcp/127.0.0.1/1883
  printf '\x10\x11\x00\x04MQTT\x04\x02\x00\x00\x00\x05truck' >&"$connection"
  printf '\x32\x19\x00\x11v1/vehicles/truck\x00\x01blob' >&"$connection"
}

expect_acknowledged() {
  expect "the CONNACK and the PUBACK" "$(timeout 120 od -An -t x1 -N 8 <&"$connection")" \
    ' 20 02 00 00 40 02 00 01'
  exec {connection}<&-
}

publish() {
  send_publish
  expect_acknowledged
}

protocols() { admin v1/status | values protocol | xargs; }

both_are_refused() { is inactive pmgate-mqtt.socket && is_refused_at 1883 && is_refused; }

install_package
set_up 'log_size = "16MiB"'

echo "--- It is off unless enabled"
run 0 systemctl enable --now pmgate
is_refused_at 1883 || fail "the MQTT port is open"
expect "the protocols" "$(protocols)" 'http grpc'

echo "--- Enabling it is all that MQTT needs"
run 0 systemctl enable pmgate-mqtt.socket
run 0 systemctl restart pmgate
publish
post truck 100 >/dev/null
expect "the protocols" "$(protocols)" 'http grpc mqtt'
expect_status backlog_records 2

echo "--- A connection waits out a restart and a kill"
drop_in pmgate.service '[Service]' 'ExecStartPre=/bin/sh -c "while [ -e /run/pause ]; do sleep 0.1; done"'
for end in 'restart --no-block' 'kill --signal KILL'; do
  : >/run/pause
  # shellcheck disable=SC2086
  systemctl $end pmgate
  await is activating pmgate.service
  send_publish
  rm /run/pause
  expect_acknowledged
  await is active pmgate.service
done
expect_status backlog_records 4

echo "--- A stop closes it, and a start opens it"
run 0 systemctl stop pmgate
await both_are_refused
run 0 systemctl start pmgate
publish

echo "--- Beyond loopback it needs credentials for vehicles"
drop_in pmgate-mqtt.socket '[Socket]' 'ListenStream=' 'ListenStream=0.0.0.0:1883'
run 1 systemctl restart pmgate.socket pmgate
await journal_has 'allow-anonymous'
run 0 systemctl stop pmgate.socket pmgate
await both_are_refused

echo "--- It takes the place of the setting"
set_up 'allow_anonymous = true' 'mqtt_listen = "127.0.0.1:1884"'
run 0 systemctl start pmgate
publish
is_refused_at 1884 || fail "the gateway listens at mqtt_listen too"

echo "--- Disabling it turns MQTT off"
sed -i '/^mqtt_listen/d' $settings
run 0 systemctl disable --now pmgate-mqtt.socket
run 0 systemctl restart pmgate
is_refused_at 1883 || fail "the MQTT port is still open"
expect "the protocols" "$(protocols)" 'http grpc'

echo "--- No vehicle undoes a drain through it"
run 0 systemctl enable pmgate-mqtt.socket
# The broker that librdkafka can run within the process.
drop_in pmgate.service 'Environment=FAILPOINTS=allow-mock-broker=return PMGATE_KAFKA=test.mock.num.brokers=1'
run 0 systemctl restart pmgate.socket pmgate
publish
run 0 pmgate drain
await both_are_refused
expect "the service" "$(property ActiveState) $(property Result)" 'inactive success'

echo "--- A purge leaves nothing of it"
run 0 systemctl start pmgate
run 0 dpkg --purge pmgate
is_refused_at 1883 || fail "the purge left the MQTT port open"
expect "the links to its units" "$(find /etc/systemd/system -type l -name 'pmgate*')" ''
