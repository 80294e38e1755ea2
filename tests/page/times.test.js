// The past in the charts, and the times of errors, in a browser whose clock is wrong.

import assert from 'node:assert/strict';
import { rm, writeFile } from 'node:fs/promises';
import { test } from 'node:test';

import { NO_BROKERS, startGateway } from './servers.js';
import { browser, folder } from './suite.js';
import { Viewer } from './viewer.js';
import { eventually } from './wait.js';

const HOUR_MS = 3_600_000;

test('has what happened before it was opened, at the times of the gateway', async () => {
  const tokens = folder('past-tokens');
  await writeFile(tokens, 'a-token-for-the-page-test\n');
  const gateway = await startGateway({ 'state-dir': folder('past'), brokers: NO_BROKERS, 'log-size': '16MiB', tokens });
  const backlogs = async () => (await gateway.get('/v1/trend')).samples.map((/** @type {{backlog_bytes: number}} */ it) => it.backlog_bytes);
  await eventually(async () => assert.equal((await backlogs())[0], 0));
  await gateway.post('TT0124', 'x'.repeat(900_000), { authorization: 'Bearer a-token-for-the-page-test' });
  await rm(tokens);
  gateway.process.child.kill('SIGHUP');
  await eventually(async () => assert((await backlogs()).filter(Boolean).length >= 3));

  for (const clockAheadMs of [50 * HOUR_MS, -50 * HOUR_MS]) {
    const viewer = await Viewer.open(browser, gateway.admin, { clockAheadMs, timezoneId: 'Asia/Kathmandu' });
    await viewer.sees('#backlog-chart', /1 min \d+ s ago/);
    const heights = await viewer.heights('backlog');
    assert.deepEqual([heights[0], heights.filter((height) => height > 50).length >= 3], [0, true]);
    assert((await viewer.heights('spilled')).length >= 4);
    await viewer.polls(2);
    assert.equal(await viewer.page.locator('.curve.backlog').count(), 1, 'the trend and the statuses make one curve');
    assert.equal(viewer.requests.filter((request) => request.url().endsWith('/v1/trend')).length, 1);

    const { error_times: times } = await gateway.get('/v1/status');
    const inKathmandu = new Date(times.reload_error + 5.75 * HOUR_MS).toISOString().slice(11, 19);
    await viewer.sees('#warnings time', new RegExp(`^since ([\\d-]+ )?${inKathmandu}, for (1 min )?\\d+ s$`));
    assert.equal(await viewer.page.getAttribute('#warnings time', 'title'), new Date(times.reload_error).toISOString());
    await viewer.sees('#lanes time', /, (1 min )?\d+ s ago$/);
    await viewer.sees('#identity', /times in Asia\/Kat/);
    assert.deepEqual(viewer.errors, []);
  }
});

test('keeps 15 minutes, fills in what it has missed, and survives a clock that is set back', async () => {
  const gateway = await startGateway({ 'state-dir': folder('quarter'), brokers: NO_BROKERS, 'log-size': '16MiB' });
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#backlog-chart', /1 min 0 s ago/);

  // No test can wait for 15 minutes, so the real status is put at other times, with a trend to match.
  const real = await gateway.get('/v1/status');
  let time = real.time + 48 * HOUR_MS;
  const sample = (/** @type {number} */ index) => ({ time: time - 1000 * (900 - index), in_bytes_per_second: 0, out_bytes_per_second: 0, backlog_bytes: 1, spilled_bytes: 0 });
  await viewer.page.route('**/v1/trend', (route) => route.fulfill({ json: { samples: Array.from({ length: 900 }, (_, index) => sample(index)) } }));
  await viewer.page.route('**/v1/status', (route) => route.fulfill({ json: { ...real, time, error_times: { log_error: real.time }, log_error: 'old' } }));
  await viewer.sees('#backlog-chart', /15 min 0 s ago/);
  await viewer.sees('#warnings time', /^since \d{4}-\d\d-\d\d \d\d:\d\d:\d\d, for 2 d 0 h$/);

  // A tab in the background polls once a minute.
  for (const [step, shown] of /** @type {const} */ ([[60_000, /for 2 d 0 h$/], [-2 * HOUR_MS, /for 1 d 22 h$/]])) {
    const caughtUp = viewer.page.waitForResponse('**/v1/trend');
    time += step;
    await caughtUp;
    await viewer.polls(1);
    await viewer.sees('#warnings time', shown);
    assert.equal(await viewer.page.locator('.curve.backlog').count(), 1);
    assert.equal((await viewer.heights('backlog')).length, 901);
  }
  assert.deepEqual(viewer.errors, []);
});
