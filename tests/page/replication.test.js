// The cards for the second copy and for rescues.

import assert from 'node:assert/strict';
import { rename, rm, writeFile } from 'node:fs/promises';
import { test } from 'node:test';

import { NO_BROKERS, freePorts, startGateway, startKafka } from './servers.js';
import { browser, folder } from './suite.js';
import { Viewer } from './viewer.js';

const BLOB = 'x'.repeat(512 * 2 ** 10);

test('shows the exposure without a replica store', async () => {
  const gateway = await startGateway({ 'state-dir': folder('exposed'), brokers: NO_BROKERS, 'log-size': '16MiB' });
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#copies', /^On this machine only 0 B no blob would be lost with it Acknowledgement local once the log has the blob$/);

  assert.equal((await gateway.post('TT0124', BLOB)).status, 202);
  await viewer.sees('#copies', /^On this machine only 512 KiB the oldest for [1-9]\d* s /);
  assert.equal(await viewer.text('#exposure[data-tone="warn"], #rescues, #warnings'), '');

  const json = { ...(await gateway.get('/v1/status')), unreplicated_seconds: 61 };
  await viewer.page.route('**/v1/status', (route) => route.fulfill({ json }));
  await viewer.sees('#exposure[data-tone="warn"]', /^512 KiB$/);
  assert.deepEqual(viewer.errors, []);
});

test('follows the exposure through an outage of the replica store', async () => {
  const store = folder('replicas');
  const gateway = await startGateway({ 'state-dir': folder('copied'), brokers: NO_BROKERS, 'log-size': '16MiB', 'replica-store': `file://${store}` });
  const viewer = await Viewer.open(browser, gateway.admin);
  assert.equal((await gateway.post('TT0124', BLOB)).status, 202);
  await viewer.sees('#copies', /^On this machine only 0 B .* Replica store working \S+ In the replica store 51\d KiB 51\d KiB written /);
  await viewer.sees('#replica-url', `file://${store}`);

  // Not even root can write below a plain file.
  await rename(store, folder('replicas-away'));
  await writeFile(store, '');
  assert.equal((await gateway.post('TT0124', BLOB)).status, 202);
  await viewer.sees('#warnings', /^The replica store is failing \S+/);
  await viewer.sees('#copies', /^On this machine only 512 KiB .* Replica store failing /);
  await viewer.look('replica-store-failing');

  await rm(store);
  await rename(folder('replicas-away'), store);
  await viewer.sees('#copies', /^On this machine only 0 B .* Replica store working \S+ In the replica store 1 MiB /);
  await viewer.sees('#warnings', /^$/);
  assert.deepEqual(viewer.errors, []);
});

test('shows a rescue under way, and what it delivered', async () => {
  const port = await freePorts();
  const shared = { brokers: `127.0.0.1:${port}`, 'log-size': '16MiB', 'replica-store': `file://${folder('shared')}`, ack: 'replicated' };
  const origin = await startGateway({ ...shared, 'state-dir': folder('origin') });
  for (let blob = 0; blob < 8; blob++) assert.equal((await origin.post('TT0124', BLOB)).status, 202);
  const { log_id: log } = await origin.get('/v1/status');
  await origin.process.stop('SIGKILL');

  await startKafka(port, folder('rescue-kafka'));
  // The pace makes the rescue last long enough to be seen.
  const rescuer = await startGateway({ ...shared, 'state-dir': folder('rescuer'), 'rescue-after': '15s', 'forward-rate': '400kB/s' });
  const viewer = await Viewer.open(browser, rescuer.admin);
  await viewer.sees('#copies', 'Acknowledgement replicated once the blob has a second copy');
  await viewer.sees('#rescues', `Rescuing 1 log ${log} Rescued `);
  await viewer.look('rescuing');
  await viewer.sees('#rescues', /^Rescuing 0 logs Rescued 8 blobs since the start$/);
  await viewer.sees('#warnings', /^$/);
  assert.deepEqual(viewer.errors, []);
});
