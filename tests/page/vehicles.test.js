// The cards that name vehicles: the search, the senders, the refusals, and the token that unlocks them.

import assert from 'node:assert/strict';
import { rename, writeFile } from 'node:fs/promises';
import { test } from 'node:test';

import { NO_BROKERS, connectMqtt, pmgate, startGateway } from './servers.js';
import { MARKUP, browser, folder } from './suite.js';
import { CLOCK, Viewer } from './viewer.js';
import { eventually } from './wait.js';

const TOKEN = 'an-admin-token-for-the-page-test';

/**
 * @param {string} name
 * @param {Record<string, string>} [settings]
 */
const start = (name, settings) => startGateway({ 'state-dir': folder(name), brokers: NO_BROKERS, 'log-size': '16MiB', ...settings });

/** The browser itself notes each answer that is an error. */
const apartFrom = (/** @type {number} */ status, /** @type {string[]} */ errors) => errors.filter((text) => !text.includes(`a status of ${status}`));

test('finds blobs by vehicle and by id, and says how far back it looked', async () => {
  const gateway = await start('search');
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.search('car-7');
  await viewer.sees('#result', /^No blob of car-7 The ring is empty\.$/);

  const ids = [];
  for (const size of [1, 2, 3, 4, 5, 6, 7]) ids.unshift((await gateway.post('car-7', 'x'.repeat(size))).id);
  await viewer.search(' car-7 ');
  await viewer.sees('#result', new RegExp(`^7 blobs of car-7 The search reaches back to ${CLOCK}, \\d+ s ago\\.$`));
  await viewer.sees('#found tbody tr:first-child', new RegExp(`^${ids[0]} waiting ${CLOCK} car-7 telemetry vehicle-telemetry 7 B$`));
  assert.equal(await viewer.text('#found .id'), ids.slice(0, 5).join(' '));
  await viewer.page.click('#found :text("Show 2 more")');
  assert.equal(await viewer.text('#found .id'), ids.join(' '));
  const reach = await viewer.text('#reach');
  await eventually(async () => assert.notEqual(await viewer.text('#reach'), reach, 'the age goes on counting'));

  await viewer.search(ids[3].toUpperCase());
  await viewer.sees('#result', `1 blob with the id ${ids[3]}`);
  assert.equal(await viewer.text('#found .id'), ids[3]);
  await viewer.search('f'.repeat(32));
  await viewer.sees('#result', /^No blob with the id f{32} The search reaches back/);
  assert.equal(await viewer.text('#found'), '');

  for (const vehicle of ['0123456789abcdef'.repeat(2), 'a+b c&id=%41#é', ' padded ']) {
    const { id } = await gateway.post(encodeURIComponent(vehicle), 'blob');
    await viewer.search(vehicle);
    await viewer.sees('#found .id', new RegExp(`^${id}$`));
  }

  await pmgate('load', '--url', `${gateway.url}/v1/vehicles/flood`, '--size', '10', '--count', '210', '--duration', '1min').ended;
  await viewer.search('flood');
  await viewer.sees('#result', /^210 blobs of flood .* These are the newest 200, /);
  await viewer.page.fill('#wanted', '');
  await viewer.sees('#result, #found', /^$/);
  assert.deepEqual(viewer.errors, []);
});

test('gives up a slow search for a newer one, and says when a search fails', async () => {
  const gateway = await start('slow-search');
  await gateway.post('quick', 'blob');
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.page.route('**/v1/blobs?vehicle=slow&*', () => {});
  await viewer.search('slow');
  await viewer.sees('#result', /^Searching for slow$/);
  const cancelled = viewer.page.waitForEvent('requestfailed', (request) => request.url().includes('slow'));
  await viewer.search('quick');
  await cancelled;
  await viewer.sees('#result', /^1 blob of quick /);

  // The page itself asks for nothing that the gateway refuses.
  await viewer.page.route('**/v1/blobs?*', (route) => route.continue({ url: `${gateway.admin}/v1/blobs?limit=many` }));
  await viewer.search('quick');
  await viewer.sees('#result', /^The search failed\. The answer was HTTP 400: .*limit/);
  assert.equal(await viewer.text('#found'), '');
  assert.deepEqual(apartFrom(400, viewer.errors), []);
});

test('ranks the senders and lists the refusals, whose names start a search', async () => {
  const tokens = folder('relay-tokens');
  await writeFile(tokens, 'a-token-for-the-page-test\n');
  const relay = { authorization: 'Bearer a-token-for-the-page-test' };
  const gateway = await start('senders', { tokens });
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#heaviest', /^Heaviest senders None in the last \d+ s$/);
  await viewer.sees('#refusals', /^Latest refusals None$/);

  await gateway.post('heavy', 'x'.repeat(2 ** 19), relay);
  for (const blob of ['one', 'two', 'six']) await gateway.post('chatty', blob, relay);
  for (const blob of ['one', 'two']) assert.equal((await gateway.post('chatty/nowhere', blob, relay)).status, 404);
  assert.equal((await gateway.post('stranger', 'blob', { authorization: 'Bearer a-token-that-was-withdrawn' })).status, 401);
  await viewer.sees('#heaviest tbody', /^heavy 512 KiB 1 0 chatty 9 B 5 2/);
  await viewer.sees('#busiest tbody', /^chatty 9 B 5 2 /);
  const from = String.raw`HTTP 127\.0\.0\.1\S*`;
  await viewer.sees('#refusals tbody tr:nth-child(1)', new RegExp(`^stranger \\S+ ${CLOCK} 1 ${from} credential_invalid .+ Credential shown: token$`));
  await viewer.sees('#refusals tbody tr:nth-child(2)', new RegExp(`^chatty nowhere ${CLOCK} 2 ${from} unknown_stream \\S`));

  await viewer.page.click('#refusals :text-is("stranger")');
  await viewer.sees('#result', new RegExp(`^No blob of stranger .* last refused at ${CLOCK}, for credential_invalid\\.$`));
  await viewer.page.click('#heaviest :text-is("chatty")');
  await viewer.sees('#result', /^3 blobs of chatty /);
  assert.equal(await viewer.page.inputValue('#wanted'), 'chatty');
  await viewer.look('senders');

  await viewer.page.route('**/v1/vehicles', (route) => route.fulfill({ status: 502, body: 'Bad Gateway' }));
  await viewer.sees('#vehicles-error', /^The senders and refusals are out of date\. The answer was HTTP 502\.$/);
  await viewer.page.unroute('**/v1/vehicles');
  await viewer.sees('#vehicles-error', /^$/);
  assert.deepEqual(apartFrom(502, viewer.errors), []);
});

test("keeps a client's text as text, with nothing hidden, reordered or overflowing", async () => {
  const gateway = await start('names', { 'mqtt-listen': '127.0.0.1:0' });
  const [, port] = await gateway.process.says(/MQTT is on mqtt:\/\/127\.0\.0\.1:(\d+)/);
  const [reversed, long, hebrew] = ['car\u202e7-\u200b\u2028', 'W'.repeat(128), 'רכב 12'];
  for (const vehicle of [MARKUP, reversed, long, hebrew]) assert.equal((await gateway.post(encodeURIComponent(vehicle), 'blob')).status, 202);
  assert.equal((await gateway.post(`${long}/${long}`, 'blob')).status, 404);
  assert.equal((await gateway.post(`${encodeURIComponent(hebrew)}/${encodeURIComponent(MARKUP)}`, 'blob')).status, 404);
  assert.equal((await gateway.post(encodeURIComponent('red\u001b[31m\n'), 'blob')).status, 400);
  assert.notEqual(await (await connectMqtt(Number(port))).publish('<b>elsewhere', 'blob'), 0);

  const viewer = await Viewer.open(browser, gateway.admin);
  const escaped = String.raw`car\u{202e}7-\u{200b}\u{2028}`;
  for (const text of [MARKUP, escaped, long, hebrew]) await viewer.sees('#heaviest', text);
  for (const text of [MARKUP, `${long} ${long}`, String.raw`red\u{1b}[31m\u{a}`, 'MQTT 127.0.0.1']) await viewer.sees('#refusals', text);

  // The search is for the real name, not for its escaped form.
  await viewer.page.locator('#heaviest button', { hasText: escaped }).click();
  await viewer.sees('#result', `1 blob of ${escaped}`);
  assert.doesNotMatch((await viewer.page.textContent('body')) ?? '', /(?!\n)[\p{Cc}\p{Cf}\p{Zl}]/u);
  await viewer.search(MARKUP);
  await viewer.sees('#result', `1 blob of ${MARKUP}`);
  assert.equal(await viewer.page.locator('img, b').count(), 0);
  await viewer.search(long);
  await viewer.sees('#found', long);
  const name = await viewer.page.locator('#refusals .vehicle', { hasText: long }).boundingBox();
  assert((name?.height ?? Infinity) < 45, 'a long name takes two lines at most');
  await viewer.look('names');
  assert.deepEqual(viewer.errors, []);
});

test('asks for an admin token beyond loopback, stops polling without one, and stores it nowhere', async () => {
  const tokens = folder('admin-tokens');
  await writeFile(tokens, `${TOKEN}\n`);
  const gateway = await start('guarded', { 'admin-tokens': tokens });
  await gateway.post('car-7', 'blob');
  // Chromium takes this name for loopback, and the guard does not.
  const viewer = await Viewer.open(browser, gateway.admin.replace('127.0.0.1', 'gateway.localhost'));
  const guarded = () => viewer.requests.filter((request) => /\/v1\/(vehicles|blobs)/.test(request.url()));
  const enter = async (/** @type {string} */ token) => {
    await viewer.page.getByLabel('Admin token').fill(token);
    await viewer.page.keyboard.press('Enter');
  };

  await viewer.sees('#locked-reason', /^The answer was HTTP 401: /);
  await viewer.sees('#accepted', /^1$/);
  assert.equal(await viewer.text('.guarded'), '');
  await viewer.look('locked');
  await enter('pass\u2011word');
  await viewer.sees('#locked-reason', /only printable ASCII/);
  await viewer.polls(2);
  assert.equal(guarded().length, 1);

  await enter('a-wrong-token');
  await viewer.sees('#locked-reason', /^The gateway does not take this token\.$/);
  await viewer.polls(2);
  assert.equal(guarded().length, 2);

  await enter(` ${TOKEN} `);
  await viewer.sees('#heaviest tbody', /^car-7 4 B 1 0$/);
  assert.equal(await viewer.text('#locked'), '');
  await viewer.search('car-7');
  await viewer.sees('#result', /^1 blob of car-7 /);
  assert.deepEqual(await viewer.page.context().storageState({ indexedDB: true }), { cookies: [], origins: [] });
  assert.deepEqual([await viewer.page.evaluate(() => sessionStorage.length), await viewer.page.inputValue('#token')], [0, '']);
  assert.deepEqual(viewer.requests.filter((request) => request.url().includes(TOKEN)), []);
  assert.deepEqual(viewer.requests.filter((request) => request.headers().authorization && !guarded().includes(request)), []);

  await viewer.page.reload();
  await viewer.sees('#locked-reason', /^The answer was HTTP 401: /);
  await enter(TOKEN);
  await viewer.sees('#heaviest', 'car-7');

  await writeFile(`${tokens}.new`, 'the-next-token-for-the-page-test\n');
  await rename(`${tokens}.new`, tokens);
  gateway.process.child.kill('SIGHUP');
  await viewer.sees('#locked-reason', /^The gateway does not take this token\.$/);
  assert.doesNotMatch(await viewer.text('body'), /car-7/);
  assert.deepEqual(apartFrom(401, viewer.errors), []);
});

test('asks for an admin token after a 403 too', async () => {
  const gateway = await start('forbidden');
  const viewer = await Viewer.open(browser, gateway.admin);
  await viewer.sees('#refusals', /None$/);
  let refused = 0;
  await viewer.page.route('**/v1/vehicles', async (route) => {
    refused++;
    await route.fulfill({ response: await route.fetch({ headers: { origin: 'http://elsewhere.invalid' } }) });
  });
  await viewer.sees('#locked-reason', /^The answer was HTTP 403: /);
  await viewer.polls(2);
  assert.equal(refused, 1);
  await eventually(() => assert.match(gateway.process.output, /refused an admin request/));
  assert.deepEqual(apartFrom(403, viewer.errors), []);
});
