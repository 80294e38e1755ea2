// The page in Chromium, as an operator sees it.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

import { chromium } from 'playwright-core';

import { setting } from './servers.js';
import { eventually } from './wait.js';

const CHECKOUT = fileURLToPath(new URL('../../crates/gateway/src/admin/page/', import.meta.url));
const DESKTOP = { width: 1200, height: 800 };
const TABLET = { width: 870, height: 800 };
const PHONE = { width: 340, height: 700 };

/** A time of day, which has a date in front once midnight has passed. */
export const CLOCK = String.raw`(?:[\d-]+ )?\d\d:\d\d:\d\d`;

export const launchBrowser = () => chromium.launch({ executablePath: setting('CHROMIUM'), args: ['--disable-gpu', '--disable-quic'] });

/** @param {Element[]} cards */
const overflowing = (cards) => cards.filter((card) => card.scrollWidth > card.clientWidth).map((card) => card.querySelector('h2')?.textContent);

export class Viewer {
  /**
   * Errors in the console, which include what the security policy blocks, and requests to others.
   * @type {string[]}
   */
  errors = [];

  /** @type {import('playwright-core').Request[]} */
  requests = [];

  /** @param {import('playwright-core').Page} page */
  constructor(page) {
    this.page = page;
  }

  /**
   * @param {import('playwright-core').Browser} browser
   * @param {string} admin
   * @param {{clockAheadMs?: number, timezoneId?: string}} options
   */
  static async open(browser, admin, { clockAheadMs, timezoneId } = {}) {
    const page = await browser.newPage({ viewport: DESKTOP, reducedMotion: 'reduce', timezoneId });
    if (clockAheadMs) await page.clock.setSystemTime(Date.now() + clockAheadMs);
    const viewer = new Viewer(page);
    page.on('console', (message) => ['error', 'warning'].includes(message.type()) && viewer.errors.push(message.text()));
    page.on('pageerror', (error) => viewer.errors.push(String(error)));
    page.on('request', (request) => request.url().startsWith(`${admin}/`) || viewer.errors.push(request.url()));
    page.on('request', (request) => viewer.requests.push(request));
    if (process.env.PAGE_FROM_CHECKOUT) {
      const { headers } = await fetch(`http://127.0.0.1:${new URL(admin).port}/`);
      await page.route(/(\/|\.js|\.css)$/, (route) => {
        const path = CHECKOUT + (new URL(route.request().url()).pathname.slice(1) || 'index.html');
        return route.fulfill({ path, headers: { 'content-security-policy': headers.get('content-security-policy') ?? '' } });
      });
    }
    const response = await page.goto(admin);
    assert.match(response?.headers()['content-security-policy'] ?? '', /default-src 'none'/);
    return viewer;
  }

  /**
   * The text of all that `selector` finds and that is visible.
   * @param {string} selector
   */
  async text(selector) {
    const visible = this.page.locator(selector).filter({ visible: true });
    const texts = await visible.evaluateAll((all) => all.map((it) => (it instanceof HTMLElement ? it.innerText : it.textContent)));
    return texts.join(' ').replace(/\s+/g, ' ').trim();
  }

  /**
   * @param {string} selector
   * @param {RegExp | string} expected A string need only be part of the text.
   */
  sees(selector, expected) {
    return eventually(async () => {
      const text = await this.text(selector);
      const found = typeof expected === 'string' ? text.includes(expected) : expected.test(text);
      assert(found, `${selector} shows "${text}" and not ${expected}`);
    });
  }

  /** @param {string} text A vehicle, or a blob's id. */
  async search(text) {
    await this.page.getByLabel('Find blobs').fill(text);
    await this.page.keyboard.press('Enter');
  }

  /**
   * Waits until the page has asked for the status so many more times.
   * @param {number} times
   */
  async polls(times) {
    for (let poll = 0; poll < times; poll++) await this.page.waitForRequest('**/v1/status');
  }

  /**
   * How far a curve stands above its chart's zero at each sample, in pixels.
   * @param {'in' | 'out' | 'backlog' | 'spilled'} series
   */
  heights(series) {
    return this.page.evaluate((name) => {
      const curve = document.querySelector(`.curve.${name}`);
      const ys = (/** @type {Element | null | undefined} */ path) => [...(path?.getAttribute('d') ?? '').matchAll(/ ([\d.]+)/g)].map(([, y]) => Number(y));
      const [zero] = ys(curve?.parentNode?.querySelector('.grid'));
      return ys(curve).map((y) => Math.floor(zero - y));
    }, series);
  }

  /**
   * Checks that the page fits a phone, a tablet and a desktop, light and dark, and keeps pictures if asked to.
   * @param {string} name
   */
  async look(name) {
    const backgrounds = new Set();
    for (const [device, viewport] of Object.entries({ phone: PHONE, tablet: TABLET, desktop: DESKTOP })) {
      for (const colorScheme of /** @type {const} */ (['dark', 'light'])) {
        await this.page.setViewportSize(viewport);
        await this.page.emulateMedia({ colorScheme });
        assert.equal(await this.page.evaluate(() => document.documentElement.scrollWidth), viewport.width, `${name} on a ${device}`);
        assert.deepEqual(await this.page.locator('.card').evaluateAll(overflowing), [], `${name} on a ${device}`);
        backgrounds.add(await this.page.evaluate(() => getComputedStyle(document.body).backgroundColor));
        const folder = process.env.PAGE_SCREENSHOTS;
        if (folder) await this.page.screenshot({ path: join(folder, `${name}-${device}-${colorScheme}.png`), fullPage: true });
      }
    }
    assert.equal(backgrounds.size, 2);
  }
}
