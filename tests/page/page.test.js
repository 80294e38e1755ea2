// The cards that show the status.

import assert from 'node:assert/strict';
import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';

import { NO_BROKERS, connectMqtt, freePorts, pmgate, startGateway, startKafka } from './servers.js';
import { MARKUP, browser, folder } from './suite.js';
import { CLOCK, Viewer } from './viewer.js';
import { eventually } from './wait.js';

const SOME_MIB = /^[1-9][\d.]* MiB/;
const DURATION = String.raw`(\d+ (h|min) )?\d+ (min|s)`;

const lane = (/** @type {string} */ topic) => `#lanes tr:has(th span:text-is("${topic}"))`;
const protocol = (/** @type {string} */ name) => `#protocols tr:has(th:text-is("${name}"))`;
const latest = (/** @type {number[]} */ heights) => heights[heights.length - 1];

test('follows the backlog through an outage of Kafka', async () => {
  const port = await freePorts();
  const kafka = await startKafka(port, folder('kafka'));
  const gateway = await startGateway({
    'state-dir': folder('outage'),
    brokers: `127.0.0.1:${port}`,
    route: 'video=vehicle-video',
    'log-size': '128MiB',
    'spill-size': '1GiB',
    'max-body': '2MiB',
    'forward-rate': '12MB/s',
  });
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#readiness', /^ready$/);
  await viewer.sees('#parked-summary', /^None$/);
  await viewer.sees(lane('vehicle-telemetry'), 'idle');
  assert.equal(await viewer.text('#warnings, #staging, #large, #reserve, #locked, .of-replica, #rescues'), '');

  // A default broker refuses this one for good.
  const { id } = await gateway.post('TT0124/video', 'x'.repeat(1.5 * 2 ** 20));
  await viewer.sees('#parked tr', new RegExp(`^${id} vehicle-video 1.5 MiB .*too large.* ${CLOCK}, \\d+ s ago$`, 'i'));
  await viewer.sees('#parked-summary', /^1 blob, in .* of 1 GiB$/);
  await viewer.search(id);
  await viewer.sees('#found tbody', new RegExp(`^${id} parked ${CLOCK} TT0124 video vehicle-video 1.5 MiB$`));
  await viewer.page.fill('#wanted', '');

  const load = pmgate('load', '--url', gateway.url, '--rate', '20', '--connections', '8', '--duration', '10min');
  await viewer.sees('#out', /^[4-6][\d.]* MB\/s$/);
  await viewer.sees('#in', /^[45][\d.]* MB\/s$/);
  await viewer.sees('#outlook', new RegExp(`Keeping up If Kafka stopped now, there would be room for ${DURATION} at this rate`));
  await viewer.look('keeping-up');

  await kafka.stop('SIGKILL');
  await viewer.sees('#headline', new RegExp(`^Full in ${DURATION}$`));
  await viewer.sees(lane('vehicle-telemetry'), /retrying down [\d,]+ [\d.]+ MiB \d+ s (–|link) \S+/);
  await viewer.sees('#out', /^0 B\/s$/);
  await viewer.sees('#spilled', SOME_MIB);
  await viewer.sees('#exposure', SOME_MIB);
  await viewer.sees('#spill .amount', /^[1-9][\d.]* MiB of 1 GiB · [1-9]\d*%$/);
  await viewer.sees('#ring .amount', /^[1-9][\d.]* MiB of 1\d\d MiB · [1-9]\d%$/);
  assert(((await viewer.page.locator('#ring .bar div').boundingBox())?.width ?? 0) > 40);
  assert.match(await viewer.page.title(), /^Full in /);
  assert.equal(await viewer.text('#readiness'), 'ready');
  assert.equal(latest(await viewer.heights('out')), 0);
  assert(latest(await viewer.heights('in')) > 30);
  assert(latest(await viewer.heights('backlog')) > 50);
  await viewer.look('filling');

  await startKafka(port, folder('kafka'));
  await viewer.sees(lane('vehicle-telemetry'), /forwarding up/);
  await viewer.sees('#out', /^1\d[\d.]* MB\/s$/);
  await viewer.sees('#headline', new RegExp(`^Drained in ${DURATION}$`));
  assert(latest(await viewer.heights('out')) > latest(await viewer.heights('in')));
  await viewer.sees(`${lane('vehicle-telemetry')} time`, new RegExp(`^${CLOCK}, ${DURATION} ago$`));
  await viewer.look('catching-up');
  await viewer.page.hover('#backlog-chart');
  await viewer.sees('#backlog-chart', /\d:\d\d:\d\d.*B$/);

  await load.stop();
  await viewer.sees('#backlog', /^0 B$/);
  await viewer.sees('#headline', /^Keeping up$/);
  const status = await gateway.get('/v1/status');
  await viewer.sees('#accepted', new RegExp(`^${status.accepted_records.toLocaleString('en-US')}$`));
  await viewer.sees('#delivered', new RegExp(`^${(status.accepted_records - 1).toLocaleString('en-US')}$`));
  const backlog = await viewer.heights('backlog');
  assert.deepEqual([Math.max(...backlog) > 50, latest(backlog)], [true, 0]);

  const sent = await gateway.post('TT0125/video', 'a blob to send again');
  await viewer.sees('#delivered', new RegExp(`^${status.accepted_records.toLocaleString('en-US')}$`));
  await viewer.search('TT0125');
  await viewer.sees('#found tbody tr:first-child', `${sent.id} delivered`);
  const steer = (/** @type {string[]} */ ...args) => pmgate('lane', ...args, '--admin', gateway.admin).ended;
  await steer('pause', 'vehicle-video');
  await steer('rewind', 'vehicle-video', '--since', '10min');
  await viewer.sees(lane('vehicle-video'), /^vehicle-video rewound: 1 blob to send again paused /);
  await viewer.look('rewound');
  await steer('resume', 'vehicle-video');
  await viewer.sees(lane('vehicle-video'), /^vehicle-video idle /);
  assert.deepEqual(viewer.errors, []);
});

test('follows large blobs through an outage of the store and a full staging folder', async () => {
  const port = await freePorts();
  await startKafka(port, folder('store-kafka'));
  const store = folder('store');
  const gateway = await startGateway({
    'state-dir': folder('large'),
    brokers: `127.0.0.1:${port}`,
    'log-size': '16MiB',
    'blob-store': `file://${store}`,
    'staging-size': '16MiB',
  });
  const post = async () => (await gateway.post('TT0124', 'x'.repeat(6 * 2 ** 20))).status;
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#large', `Blob store not used yet file://${store}`);
  await viewer.sees('#staging .amount', /^0 B of 16 MiB · 0%$/);
  await viewer.sees('#explanation', /room for [\d.]+ MiB more of small blobs and 16 MiB of large ones\.$/);

  assert.equal(await post(), 202);
  await viewer.sees('#large', /^Blob store working \S+ Sent to the store 1 6 MiB since the start Staged 0 0 B /);

  // Not even root can write below a plain file.
  await rename(store, folder('store-away'));
  await writeFile(store, '');
  assert.deepEqual([await post(), await post()], [202, 202]);
  await viewer.sees('#warnings', /^Blobs wait for the store \S+/);
  await viewer.sees('#large', /^Blob store failing .* Staged 2 12 MiB acknowledged /);
  await viewer.sees('#staging .amount', /^12 MiB of 16 MiB · 75%$/);
  await viewer.sees(lane('vehicle-telemetry'), / 2 12 MiB \d+ s store/);
  await viewer.sees('#lanes .prose [data-tone="bad"]', `cannot write to file://${store}`);
  await viewer.sees('#headline', /^(Holding steady|Full in .*)$/);

  assert.equal(await gateway.beginUpload('TT0125', 6 * 2 ** 20), 503);
  await viewer.sees('#warnings strong', /^The latest large blob was refused Blobs wait for the store$/);
  assert.equal(await viewer.text('#readiness'), 'ready');
  await viewer.look('store-failing');

  await rm(store);
  await rename(folder('store-away'), store);
  await viewer.sees('#large', /^Blob store working \S+ Sent to the store 3 18 MiB since the start Staged 0 /);
  assert.equal(await post(), 202);
  await viewer.sees('#warnings', /^$/);
  await viewer.sees('#headline', /^Keeping up$/);
  assert.deepEqual(viewer.errors, []);
});

test('shows staging without a store once a resumable upload is under way', async () => {
  const gateway = await startGateway({ 'state-dir': folder('resumable'), brokers: NO_BROKERS, 'log-size': '16MiB' });
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#readiness', /^ready$/);
  assert.equal(await viewer.text('#staging, #large'), '');

  assert.equal(await gateway.beginUpload('TT0124', 512 * 2 ** 10), 201);
  await viewer.sees('#large', /^Staged 0 0 B acknowledged Resumable uploads 1 unfinished$/);
  await viewer.sees('#staging .amount', / of 16 GiB · 0%$/);
  await viewer.look('resumable');
  assert.deepEqual(viewer.errors, []);
});

test('counts connections, blobs and refusals by protocol', async () => {
  const gateway = await startGateway({ 'state-dir': folder('protocols'), brokers: NO_BROKERS, 'log-size': '16MiB', 'mqtt-listen': '127.0.0.1:0' });
  const [, port] = await gateway.process.says(/MQTT is on mqtt:\/\/127\.0\.0\.1:(\d+)/);
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#protocols', /^HTTP 0 0 0 B 0 gRPC with HTTP 0 0 B 0 MQTT 0 0 0 B 0$/);

  assert.equal((await gateway.post('TT0124', 'x'.repeat(2048))).status, 202);
  const vehicle = await connectMqtt(Number(port));
  for (const blob of ['one', 'two', 'three']) assert.equal(await vehicle.publish('v1/vehicles/TT0125', blob), 0);
  for (const topic of ['elsewhere', 'v1/vehicles/TT0125/unknown']) assert.equal(await vehicle.publish(topic, 'refused'), 0x90);
  await viewer.sees(protocol('MQTT'), /^MQTT 1 3 11 B 2$/);
  await viewer.sees(protocol('HTTP'), /^HTTP [01] 1 2 KiB 0$/);
  await viewer.sees('#accepted', /^4$/);
  await viewer.look('protocols');

  vehicle.close();
  await viewer.sees(protocol('MQTT'), /^MQTT 0 3 /);
  assert.deepEqual(viewer.errors, []);
});

test('warns of a gateway that is not durable, failed to reload, is full or drains', async () => {
  await mkdir(folder('secrets'));
  const tokens = join(folder('secrets'), MARKUP);
  await writeFile(tokens, 'a-token-for-the-page-test\n');
  const gateway = await startGateway({ 'state-dir': folder('full'), brokers: NO_BROKERS, 'log-size': '16MiB', media: 'emulated', tokens });
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#warnings strong', /^Not durable$/);
  await viewer.sees('#spill .amount', /^off$/);
  await viewer.sees('#protocols th', /^HTTP gRPC$/);

  await rm(tokens);
  gateway.process.child.kill('SIGHUP');
  await viewer.sees('#warnings .warning:has-text("Reload failed")', MARKUP);
  assert.equal(await viewer.page.locator('img, b').count(), 0);

  const post = () => gateway.post('TT0124', 'x'.repeat(900_000), { authorization: 'Bearer a-token-for-the-page-test' });
  await eventually(async () => assert.equal((await post()).status, 503));
  await viewer.sees('#warnings', /Not ready the log is full/);
  await viewer.sees('#headline', /^Refusing blobs$/);
  await viewer.sees('#readiness', /^not ready$/);
  await viewer.sees('#refused', /^1$/);
  await viewer.sees('#ring .amount', /· (9\d|100)%$/);
  await viewer.look('full');

  pmgate('drain', '--admin', gateway.admin);
  await viewer.sees('#readiness', /^draining$/);
  await viewer.sees('#warnings strong', /^Draining Not durable Reload failed$/);
  assert.deepEqual(viewer.errors, []);
});

test('shows the priority reserve, a failing access log, and settings that need a restart', async () => {
  const config = folder('steered.toml');
  await writeFile(config, 'log_size = "32MiB"\n');
  const settings = { config, route: 'crash=vehicle-crash', priority: 'crash', 'access-log': '/dev/full' };
  const gateway = await startGateway({ 'state-dir': folder('steered'), brokers: NO_BROKERS, ...settings });
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#reserve', /^[\d.]+ MiB is reserved for crash$/);
  const { ring_bytes: ring, priority_reserve_bytes: reserve } = await gateway.get('/v1/status');
  const [, room] = /room for ([\d.]+) MiB/.exec(await viewer.text('#explanation')) ?? [];
  assert.equal(Number(room), Number(((ring - reserve) / 2 ** 20).toFixed(1)));

  await writeFile(`${config}.new`, 'log_size = "64MiB"\n');
  await rename(`${config}.new`, config);
  await viewer.sees('#warnings', /^Restart needed .*: log_size\.$/);

  await eventually(async () => assert.equal((await gateway.post('TT0124', 'x'.repeat(900_000))).status, 503));
  await viewer.sees('.warning:has-text("The access log cannot be written")', new RegExp(`No space left.* since ${CLOCK}, for ${DURATION}$`));
  for (let blob = 0; blob < 2; blob++) assert.equal((await gateway.post('TT0124/crash', 'x'.repeat(600_000))).status, 202);
  await viewer.sees('#reserve', /reserved for crash, and [\d.]+ [KM]iB of that is free$/);
  await viewer.look('steered');
  assert.deepEqual(viewer.errors, []);
});

test('says when the gateway hangs or is gone, and shows the damage that its next start finds', async () => {
  const settings = { 'state-dir': folder('damaged'), brokers: NO_BROKERS, 'log-size': '16MiB', 'admin-listen': `127.0.0.1:${await freePorts()}` };
  const gateway = await startGateway(settings);
  for (const blob of ['the blob to damage', 'the blob after it']) assert.equal((await gateway.post('TT0124', blob)).status, 202);
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#backlog', /^35 B$/);

  gateway.process.child.kill('SIGSTOP');
  await viewer.sees('#warnings', /^Gateway unreachable No answer came within 4 s\. The figures below are from /);
  gateway.process.child.kill('SIGCONT');
  await viewer.sees('#readiness', /^ready$/);
  assert.equal(await viewer.text('#warnings'), '');

  await gateway.process.stop();
  await viewer.sees('#warnings', /^Gateway unreachable The connection failed\./);
  await viewer.sees('#readiness', /^unreachable$/);
  await viewer.sees('main.stale #backlog', /^35 B$/);
  await viewer.look('unreachable');

  const path = join(settings['state-dir'], 'log');
  const log = await readFile(path);
  log.write('harm', log.indexOf('the blob to damage'));
  await writeFile(path, log);
  const port = await freePorts();
  await startKafka(port, folder('second-kafka'));
  await startGateway({ ...settings, brokers: `127.0.0.1:${port}` });
  await viewer.sees('#warnings', /^Damage 1 blob lost to damage/);
  await viewer.sees('main:not(.stale) #backlog', /^0 B$/);
  assert((await viewer.page.locator('.curve.backlog').count()) >= 3, 'each silence leaves a gap in the chart');
  // The browser itself notes each connection that fails.
  assert.deepEqual(viewer.errors.filter((text) => !/^Failed to load resource: net::ERR_(CONNECTION|EMPTY)_/.test(text)), []);
});

test('shows markup as text in every field, however long', async () => {
  const gateway = await startGateway({ 'state-dir': folder('markup'), brokers: NO_BROKERS, 'log-size': '16MiB' });
  const viewer = await Viewer.open(browser, gateway.admin);
  // No real broker words its errors so, hence the real answer is edited on its way.
  const text = MARKUP + 'w'.repeat(300);
  const real = await gateway.get('/v1/status');
  const fields = ['version', 'log_id', 'media', 'media_method', 'delivery', 'not_ready', 'log_error', 'spill_error', 'reload_error', 'blob_store', 'blob_store_error', 'staging_error', 'access_log_error', 'kafka_token_error', 'jwks_error', 'ack', 'replica_store', 'replica_error', 'rescue_error'];
  const json = {
    ...real,
    ...Object.fromEntries(fields.map((field) => [field, text])),
    unsafe_shutdown: true,
    damaged_slots: 1,
    error_times: Object.fromEntries(fields.map((field) => [field, real.time])),
    restart_needed: [text],
    rescuing: [text],
    rescue_lost_records: 2,
    priority_streams: [text],
    lanes: [{ ...real.lanes[0], state: 'held', topic: text, redirected_to: text, last_error: text, last_error_time: real.time }],
    parked_records: 7,
    parked_latest: [{ id: text, topic: text, bytes: 1, reason: text, time: real.time }],
  };
  await viewer.page.route('**/v1/status', (route) => route.fulfill({ json }));

  await viewer.sees('#lanes .prose', text);
  await viewer.sees('#warnings strong', /^Not ready The log cannot be written Lost in a rescue Unsafe shutdown The spill takes nothing more The latest large blob was refused Blobs wait for the store The replica store is failing A rescue is held up No new token for Kafka No fresh keys for JWTs Damage repaired Reload failed Restart needed The access log cannot be written$/);
  assert.equal(await viewer.page.locator('#warnings time:visible').count(), 11);
  assert.equal((await viewer.text('body')).split(text).length - 1, fields.length + 9);
  assert.equal(await viewer.page.locator('img, b').count(), 0);
  await viewer.look('markup');
  assert.deepEqual(viewer.errors, []);
});
