// The banners at the top of the page.

import { age, moment } from './clock.js';
import { find, show, showRows, showTime } from './dom.js';
import { blobs } from './format.js';

/** @import { ErrorField, Status } from './answers.js' */
/** @import { Tone } from './dom.js' */

/** @typedef {{tone: Tone, title: string, detail: string, since?: number}} Warning */

/**
 * @param {Status} status
 * @returns {Warning[]}
 */
export function warningsOf(status) {
  /** @type {(applies: unknown, tone: Tone, title: string, detail: string, since?: number) => Warning[]} */
  const when = (applies, tone, title, detail, since) => (applies ? [{ tone, title, detail, since }] : []);
  /** @type {(field: ErrorField, tone: Tone, title: string) => Warning[]} */
  const error = (field, tone, title) => when(status[field], tone, title, status[field] ?? '', status.error_times[field]);
  return [
    status.draining ? [] : error('not_ready', 'bad', 'Not ready'),
    error('log_error', 'bad', 'The log cannot be written'),
    when(status.damaged_records, 'bad', 'Damage', `${blobs(status.damaged_records)} lost to damage since this log was made.`),
    when(status.rescue_lost_records, 'bad', 'Lost in a rescue', `${blobs(status.rescue_lost_records)} of other logs found missing or damaged in the replica store since the start.`),
    when(status.unsafe_shutdown, 'bad', 'Unsafe shutdown', 'The memory lost its caches at a power cut. The last blobs before it may be missing.'),
    error('spill_error', 'bad', 'The spill takes nothing more'),
    error('staging_error', 'bad', 'The latest large blob was refused'),
    error('blob_store_error', 'warn', 'Blobs wait for the store'),
    error('replica_error', 'warn', 'The replica store is failing'),
    error('rescue_error', 'warn', 'A rescue is held up'),
    error('kafka_token_error', 'warn', 'No new token for Kafka'),
    error('jwks_error', 'warn', 'No fresh keys for JWTs'),
    when(status.draining, 'warn', 'Draining', 'This gateway accepts nothing more, and delivers its backlog before it goes.'),
    when(!status.durable, 'warn', 'Not durable', 'An acknowledged blob survives a crash, but not a power cut: the media is emulated or in volatile memory.'),
    when(status.damaged_slots, 'warn', 'Damage repaired', `Bad copies of the superblock or checkpoint that this start restored: ${status.damaged_slots}.`),
    error('reload_error', 'warn', 'Reload failed'),
    when(status.restart_needed.length, 'warn', 'Restart needed', `These settings have changed, and keep their old values until then: ${status.restart_needed.join(', ')}.`),
    error('access_log_error', 'warn', 'The access log cannot be written'),
  ].flat();
}

/** @param {Warning[]} warnings */
export function showWarnings(warnings) {
  showRows('#warnings', '#warning-row', warnings, (row, { tone, title, detail, since }) => {
    row.setAttribute('data-tone', tone);
    show(find('strong', row), title);
    // An error in the settings file has several lines.
    show(find('span', row), detail.replaceAll('\n', ' '));
    showTime(row, since ?? null, (time) => `since ${moment(time)}, for ${age(time)}`);
  });
}
