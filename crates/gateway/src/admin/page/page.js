// The status page. Whatever the gateway says reaches the document through `show`, as text.

/**
 * @typedef {object} Lane
 * @property {string} topic
 * @property {string | null} redirected_to
 * @property {'idle' | 'forwarding' | 'retrying' | 'held' | 'paused'} state
 * @property {boolean} kafka_up
 * @property {string | null} last_error
 * @property {number} backlog_records
 * @property {number} backlog_bytes
 * @property {number} backlog_age_seconds
 * @property {'pace' | 'quota' | 'link' | 'partition' | 'store' | null} limited_by
 * @property {number | null} limiting_partition
 */

/**
 * @typedef {object} Protocol
 * @property {'http' | 'grpc' | 'mqtt'} protocol
 * @property {number | null} connections Null for gRPC, which shares the port of HTTP.
 * @property {number} accepted_records
 * @property {number} accepted_bytes
 * @property {number} refused_requests
 */

/**
 * What `GET /v1/status` answers, as far as the page reads it.
 * @typedef {object} Status
 * @property {string} version
 * @property {string} log_id
 * @property {string} media
 * @property {string} media_method
 * @property {string} delivery
 * @property {boolean} durable
 * @property {boolean} draining
 * @property {boolean} unsafe_shutdown
 * @property {string | null} not_ready
 * @property {string | null} spill_error
 * @property {string | null} log_error
 * @property {string | null} reload_error
 * @property {number} damaged_records
 * @property {number} damaged_slots
 * @property {number} ring_bytes
 * @property {number} ring_used_bytes
 * @property {number} spill_size_bytes
 * @property {number} spill_disk_bytes
 * @property {number} spilled_bytes
 * @property {string | null} blob_store
 * @property {string | null} blob_store_error
 * @property {number} stored_records
 * @property {number} stored_bytes
 * @property {string | null} staging_error
 * @property {number} staging_size_bytes
 * @property {number} staging_disk_bytes
 * @property {number} staged_records
 * @property {number} staged_bytes
 * @property {number} resumable_uploads
 * @property {number} backlog_records
 * @property {number} backlog_bytes
 * @property {number} accepted_records
 * @property {number} accepted_bytes
 * @property {number} delivered_records
 * @property {number} delivered_bytes
 * @property {number} refused_requests
 * @property {number} connections
 * @property {number} inflight_bytes
 * @property {number} in_bytes_per_second
 * @property {number} out_bytes_per_second
 * @property {number | null} forward_rate
 * @property {number | null} seconds_until_full
 * @property {number | null} seconds_until_drained
 * @property {number} parked_records
 * @property {number} parked_disk_bytes
 * @property {number} parked_size_bytes
 * @property {{id: string, topic: string, bytes: number, reason: string}[]} parked_latest
 * @property {Protocol[]} protocols
 * @property {Lane[]} lanes
 */

/** @typedef {'good' | 'warn' | 'bad' | 'plain'} Tone */
/** @typedef {{tone: Tone, title: string, detail: string}} Notice */
/** @typedef {'in' | 'out' | 'backlog' | 'spilled'} Series */
/** @typedef {{at: number} & Record<Series, number>} Sample */

const POLL_MS = 1000;
const PATIENCE_MS = 4000;
const SHORTEST_CHART_MS = 60_000;
const LONGEST_CHART_MS = 15 * 60_000;
/** A backlog younger than this is only what is on its way to the brokers. */
const IN_TRANSIT_SECONDS = 3;
const URGENT_SECONDS = 600;

// Words and numbers

/** @typedef {{base: number, units: string[]}} Scale */
const SIZES = { base: 1024, units: ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'] };
const RATES = { base: 1000, units: ['B/s', 'kB/s', 'MB/s', 'GB/s', 'TB/s'] };

/**
 * @param {number} amount
 * @param {Scale} scale
 */
function scaled(amount, { base, units }) {
  let unit = 0;
  for (; Math.round(amount) >= base && unit < units.length - 1; unit++) amount /= base;
  const digits = unit === 0 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2;
  return `${Number(amount.toFixed(digits))}\u00a0${units[unit]}`;
}

/** @param {number} amount */
const bytes = (amount) => scaled(amount, SIZES);

/** @param {number} amount */
const rate = (amount) => scaled(amount, RATES);

/** @param {number} amount */
const count = (amount) => amount.toLocaleString('en-US');

/** @param {number} amount */
const blobs = (amount) => `${count(amount)} ${amount === 1 ? 'blob' : 'blobs'}`;

/** @param {number} seconds */
function duration(seconds) {
  const whole = Math.round(seconds);
  const [days, hours, minutes] = [Math.floor(whole / 86400), Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60];
  if (days >= 365) return 'over a year';
  if (days > 0) return `${days} d ${hours} h`;
  if (hours > 0) return `${hours} h ${minutes} min`;
  return minutes > 0 ? `${minutes} min ${whole % 60} s` : `${whole} s`;
}

// What a status means

/** @type {Record<Lane['state'], Tone>} */
const LANE_TONES = { idle: 'plain', forwarding: 'good', retrying: 'warn', held: 'bad', paused: 'warn' };

/** @type {Record<Protocol['protocol'], string>} */
const PROTOCOL_NAMES = { http: 'HTTP', grpc: 'gRPC', mqtt: 'MQTT' };

/**
 * @param {Lane} lane
 * @param {Status} status
 */
function isStuck(lane, status) {
  const storeFails = lane.limited_by === 'store' && status.blob_store_error !== null;
  return storeFails || (lane.state !== 'idle' && lane.state !== 'forwarding');
}

/** @param {Status} status */
const usesStaging = (status) => status.blob_store !== null || status.staging_disk_bytes > 0 || status.resumable_uploads > 0;

/**
 * Where the backlog is heading.
 * @param {Status} status
 * @returns {Notice}
 */
function outlook(status) {
  const { seconds_until_full: untilFull, seconds_until_drained: untilDrained } = status;
  const roomInSpill = status.spill_error === null ? Math.max(0, status.spill_size_bytes - status.spill_disk_bytes) : 0;
  const room = status.ring_bytes - status.ring_used_bytes + roomInSpill;
  const roomInStaging = Math.max(0, status.staging_size_bytes - status.staging_disk_bytes);
  const hasStore = status.blob_store !== null;
  const more = hasStore ? `${bytes(room)} more of small blobs and ${bytes(roomInStaging)} of large ones` : `${bytes(room)} more`;
  const waiting = `${blobs(status.backlog_records)} waiting`;
  const stuck = status.lanes.some((lane) => isStuck(lane, status) && lane.backlog_records > 0);
  const behind = status.lanes.some((lane) => lane.backlog_age_seconds >= IN_TRANSIT_SECONDS);

  if (status.not_ready !== null && !status.draining) {
    return { tone: 'bad', title: 'Refusing blobs', detail: `${waiting}. Vehicles keep their new ones and try again.` };
  }
  if (!stuck && !behind && !status.draining) {
    const intake = status.in_bytes_per_second;
    const forAll = intake > 0 ? `${duration(room / intake)} at this rate` : bytes(room);
    // The rate does not say how much of it goes to staging, so with a store no time follows from it.
    const reserve = hasStore ? more : forAll;
    return { tone: 'good', title: 'Keeping up', detail: `If Kafka stopped now, there would be room for ${reserve}.` };
  }
  if (untilFull !== null && !status.draining) {
    const tone = untilFull < URGENT_SECONDS ? 'bad' : 'warn';
    return { tone, title: `Full in ${duration(untilFull)}`, detail: `${waiting}, and room for ${more}. Then vehicles get 503.` };
  }
  if (untilDrained !== null && !stuck) {
    return { tone: 'good', title: `Drained in ${duration(Math.max(1, untilDrained))}`, detail: `${waiting}, and Kafka is catching up.` };
  }
  return { tone: stuck ? 'warn' : 'plain', title: 'Holding steady', detail: `${waiting}, and room for ${more}.` };
}

/**
 * @param {Status} status
 * @returns {Notice[]}
 */
function warnings(status) {
  /** @type {[unknown, Tone, string, string | null][]} */
  const candidates = [
    [status.not_ready && !status.draining, 'bad', 'Not ready', status.not_ready],
    [status.log_error, 'bad', 'The log cannot be written', status.log_error],
    [status.damaged_records, 'bad', 'Damage', `${blobs(status.damaged_records)} lost to damage since this log was made.`],
    [status.unsafe_shutdown, 'bad', 'Unsafe shutdown', 'The memory lost its caches at a power cut. The last blobs before it may be missing.'],
    [status.spill_error, 'bad', 'The spill takes nothing more', status.spill_error],
    [status.staging_error, 'bad', 'The latest large blob was refused', status.staging_error],
    [status.blob_store_error, 'warn', 'Blobs wait for the store', status.blob_store_error],
    [status.draining, 'warn', 'Draining', 'This gateway accepts nothing more, and exits once its backlog is delivered.'],
    [!status.durable, 'warn', 'Not durable', 'An acknowledged blob survives a crash, but not a power cut: the media is emulated or in volatile memory.'],
    [status.damaged_slots, 'warn', 'Damage mended', `Bad copies of the superblock or checkpoint that this start restored: ${status.damaged_slots}.`],
    [status.reload_error, 'warn', 'Reload failed', status.reload_error],
  ];
  return candidates.filter(([applies]) => applies).map(([, tone, title, detail]) => ({ tone, title, detail: detail ?? '' }));
}

// The document

/**
 * @param {string} selector
 * @param {ParentNode} within
 */
function find(selector, within = document) {
  const found = within.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return /** @type {HTMLElement} */ (found);
}

/**
 * Leaves text alone that has not changed, so that an error can be selected and copied.
 * @param {Element} element
 * @param {string} text
 * @param {Tone} [tone]
 */
function show(element, text, tone) {
  if (element.textContent !== text) element.textContent = text;
  if (tone) element.setAttribute('data-tone', tone);
}

/**
 * Gives `parent` one copy of `template` for each item.
 * @template T
 * @param {string} parent
 * @param {string} template
 * @param {T[]} items
 * @param {(row: Element, item: T) => void} fill
 */
function showRows(parent, template, items, fill) {
  const rows = find(parent);
  const blank = find('*', /** @type {HTMLTemplateElement} */ (find(template)).content);
  while (rows.children.length > items.length) rows.lastElementChild?.remove();
  while (rows.children.length < items.length) rows.append(blank.cloneNode(true));
  items.forEach((item, index) => fill(rows.children[index], item));
}

/** @param {Notice[]} notices */
function showWarnings(notices) {
  showRows('#warnings', '#warning-row', notices, (row, { tone, title, detail }) => {
    row.setAttribute('data-tone', tone);
    show(find('strong', row), title);
    show(find('span', row), detail);
  });
}

/**
 * @param {HTMLElement} store
 * @param {number} used
 * @param {number} size
 */
function showFill(store, used, size) {
  const percent = size > 0 ? Math.min(100, Math.floor((100 * used) / size)) : 0;
  const withoutSize = used > 0 ? `off, with ${bytes(used)} left to deliver` : 'off';
  store.classList.toggle('off', size === 0);
  show(find('.amount', store), size > 0 ? `${bytes(used)} of ${bytes(size)} · ${percent}%` : withoutSize);
  find('.bar', store).setAttribute('aria-valuenow', String(percent));
  find('.bar div', store).style.width = `${percent}%`;
}

/** @param {Status} status */
function showLanes(status) {
  showRows('#lanes', '#lane-row', status.lanes, (row, lane) => {
    const [topic, state, kafka, records, size, age, limit, error] = row.children;
    show(topic, lane.redirected_to ? `${lane.topic} → ${lane.redirected_to}` : lane.topic);
    show(find('.badge', state), lane.state, LANE_TONES[lane.state]);
    show(kafka, lane.kafka_up ? 'up' : 'down', lane.kafka_up ? 'good' : 'bad');
    show(records, count(lane.backlog_records));
    show(size, bytes(lane.backlog_bytes));
    show(age, lane.backlog_records > 0 ? duration(lane.backlog_age_seconds) : '–');
    show(limit, `${lane.limited_by ?? '–'} ${lane.limiting_partition ?? ''}`.trim());
    show(error, lane.last_error ?? '', isStuck(lane, status) ? 'bad' : 'plain');
  });
}

/** @param {Protocol[]} protocols */
function showProtocols(protocols) {
  showRows('#protocols', '#protocol-row', protocols, (row, protocol) => {
    const [name, connections, records, size, refused] = row.children;
    show(name, PROTOCOL_NAMES[protocol.protocol]);
    show(connections, protocol.connections === null ? 'with HTTP' : count(protocol.connections));
    show(records, count(protocol.accepted_records));
    show(size, bytes(protocol.accepted_bytes));
    show(refused, count(protocol.refused_requests));
  });
}

/** @param {Status} status */
function showLargeBlobs(status) {
  const { blob_store: url, blob_store_error: error } = status;
  for (const selector of ['#staging', '#large']) find(selector).hidden = !usesStaging(status);
  for (const cell of document.querySelectorAll('.of-store')) cell.toggleAttribute('hidden', url === null);
  showFill(find('#staging'), status.staging_disk_bytes, status.staging_size_bytes);
  if (error !== null) show(find('#store-state'), 'failing', 'bad');
  else if (status.stored_records > 0) show(find('#store-state'), 'working', 'good');
  else show(find('#store-state'), 'not used yet', 'plain');
  const texts = {
    '#store-url': url ?? '',
    '#stored': count(status.stored_records),
    '#stored-bytes': `${bytes(status.stored_bytes)} since the start`,
    '#staged': count(status.staged_records),
    '#staged-bytes': `${bytes(status.staged_bytes)} acknowledged`,
    '#resumable': count(status.resumable_uploads),
  };
  for (const [selector, text] of Object.entries(texts)) show(find(selector), text);
}

/** @param {Status} status */
function showParked({ parked_records: records, parked_latest: latest, parked_disk_bytes: used, parked_size_bytes: size }) {
  const excerpt = records > latest.length ? `. The latest ${latest.length}:` : '';
  show(find('#parked-summary'), records > 0 ? `${blobs(records)}, in ${bytes(used)} of ${bytes(size)}${excerpt}` : 'None');
  find('#parked-table').hidden = latest.length === 0;
  showRows('#parked', '#parked-row', latest, (row, blob) => {
    [blob.id, blob.topic, bytes(blob.bytes), blob.reason].forEach((text, index) => show(row.children[index], text));
  });
}

/** @param {Status} status */
function showStatus(status) {
  const { tone, title, detail } = outlook(status);
  document.title = `${title} · pmgate ${location.host}`;
  show(find('#headline'), title, tone);
  if (status.draining) show(find('#readiness'), 'draining', 'warn');
  else if (status.not_ready === null) show(find('#readiness'), 'ready', 'good');
  else show(find('#readiness'), 'not ready', 'bad');

  const pace = status.forward_rate === null ? '' : ` · paced at ${rate(status.forward_rate)}`;
  const texts = {
    '#setup': `${status.media} media · ${status.delivery}${pace}`,
    '#explanation': detail,
    '#in': rate(status.in_bytes_per_second),
    '#out': rate(status.out_bytes_per_second),
    '#backlog': bytes(status.backlog_bytes),
    '#spilled': bytes(status.spilled_bytes),
    '#accepted': count(status.accepted_records),
    '#accepted-bytes': `${bytes(status.accepted_bytes)} since the start`,
    '#delivered': count(status.delivered_records),
    '#delivered-bytes': `${bytes(status.delivered_bytes)} since the start`,
    '#refused': count(status.refused_requests),
    '#connections': count(status.connections),
    '#inflight': `${bytes(status.inflight_bytes)} of bodies arriving`,
    '#identity': `pmgate ${status.version} · log ${status.log_id} · ${status.media_method}`,
  };
  for (const [selector, text] of Object.entries(texts)) show(find(selector), text);
  showWarnings(warnings(status));
  showFill(find('#ring'), status.ring_used_bytes, status.ring_bytes);
  showFill(find('#spill'), status.spill_disk_bytes, status.spill_size_bytes);
  showLargeBlobs(status);
  showLanes(status);
  showProtocols(status.protocols);
  showParked(status);
  find('#report').hidden = false;
  find('#report').classList.remove('stale');
}

/** @param {string} reason */
function showUnreachable(reason) {
  const last = runs.flat().at(-1);
  const since = last ? ` The figures below are from ${new Date(last.at).toLocaleTimeString()}.` : '';
  document.title = `Unreachable · pmgate ${location.host}`;
  show(find('#readiness'), 'unreachable', 'bad');
  showWarnings([{ tone: 'bad', title: 'Gateway unreachable', detail: `${reason}${since} This page keeps trying.` }]);
  find('#report').classList.add('stale');
}

// Charts

/**
 * The samples since the page was opened. A failed poll starts a new run, which leaves a gap.
 * @type {Sample[][]}
 */
let runs = [[]];

/** @param {Status | null} status */
function remember(status) {
  const at = Date.now();
  const current = runs.pop() ?? [];
  if (status) {
    const { in_bytes_per_second: inward, out_bytes_per_second: out, backlog_bytes: backlog, spilled_bytes: spilled } = status;
    current.push({ at, in: inward, out, backlog, spilled });
    const recent = [...runs, current].map((run) => run.filter((sample) => at - sample.at <= LONGEST_CHART_MS));
    runs = recent.filter((run) => run.length > 0);
  } else {
    runs.push(...(current.length > 0 ? [current, []] : [[]]));
  }
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = '') {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  show(element, text);
  return element;
}

/**
 * The values of the grid lines: round in their unit, from 0 to at least `highest`.
 * @param {number} highest
 * @param {Scale} scale
 */
function gridValues(highest, { base }) {
  const least = Math.max(highest / 4, base);
  const unit = base ** Math.floor(Math.log(least) / Math.log(base));
  const step = unit * ([1, 2, 5, 10, 20, 50, 100, 200, base / 2].find((round) => round * unit >= least) ?? base);
  return Array.from({ length: Math.ceil((4 * least) / step) + 1 }, (_, index) => index * step);
}

class Chart {
  /**
   * @param {string} selector
   * @param {Series[]} series
   * @param {Scale} scale
   */
  constructor(selector, series, scale) {
    this.svg = find(selector);
    this.series = series;
    this.scale = scale;
    /** @type {number | null} */
    this.pointerX = null;
    this.svg.addEventListener('pointermove', (event) => this.point(event.clientX - this.svg.getBoundingClientRect().left));
    this.svg.addEventListener('pointerleave', () => this.point(null));
    new ResizeObserver(() => this.draw()).observe(this.svg);
  }

  /** @param {number | null} x */
  point(x) {
    this.pointerX = x;
    this.draw();
  }

  draw() {
    const samples = runs.flat();
    const newest = samples.at(-1);
    if (!newest) return;
    const { width, height } = this.svg.getBoundingClientRect();
    const [left, right, top, bottom] = [66, width - 5, 22, height - 22];
    const span = Math.max(SHORTEST_CHART_MS, newest.at - samples[0].at);
    const grid = gridValues(Math.max(...samples.flatMap((sample) => this.series.map((name) => sample[name]))), this.scale);
    const x = (/** @type {Sample} */ sample) => right - ((right - left) * (newest.at - sample.at)) / span;
    const y = (/** @type {number} */ value) => bottom - ((bottom - top) * value) / Math.max(...grid);

    const shapes = grid.flatMap((value) => [
      shape('path', { class: 'grid', d: `M${left} ${Math.round(y(value)) + 0.5}H${right}` }),
      shape('text', { x: left - 8, y: y(value) + 4, 'text-anchor': 'end' }, value > 0 ? scaled(value, this.scale) : '0'),
    ]);
    shapes.push(
      shape('text', { x: left, y: height - 3 }, `${duration(span / 1000)} ago`),
      shape('text', { x: right, y: height - 3, 'text-anchor': 'end' }, 'now'),
    );
    for (const name of this.series) {
      for (const run of runs.filter(({ length }) => length > 0)) {
        const curve = `M${run.map((sample) => `${x(sample).toFixed(1)} ${y(sample[name]).toFixed(1)}`).join('L')}`;
        shapes.push(
          shape('path', { class: `area ${name}`, d: `${curve}V${bottom}H${x(run[0])}Z` }),
          shape('path', { class: `curve ${name}`, d: curve }),
        );
      }
    }

    let marked = newest;
    if (this.pointerX !== null) {
      const pointerX = this.pointerX;
      marked = samples.reduce((best, next) => (Math.abs(x(next) - pointerX) < Math.abs(x(best) - pointerX) ? next : best));
      const readings = shape('text', { x: right, y: 11, 'text-anchor': 'end' }, new Date(marked.at).toLocaleTimeString());
      readings.append(...this.series.map((name) => shape('tspan', { class: `reading ${name}`, dx: 12 }, scaled(marked[name], this.scale))));
      shapes.push(shape('path', { class: 'cursor', d: `M${x(marked)} ${top}V${bottom}` }), readings);
    }
    shapes.push(...this.series.map((name) => shape('circle', { class: `dot ${name}`, cx: x(marked), cy: y(marked[name]), r: 4 })));
    this.svg.replaceChildren(...shapes);
  }
}

// Polling

const charts = [new Chart('#flow-chart', ['in', 'out'], RATES), new Chart('#backlog-chart', ['backlog', 'spilled'], SIZES)];

/** @returns {Promise<Status | string>} The status, or why there is none. */
async function fetchStatus() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  try {
    const response = await fetch('v1/status', { cache: 'no-store', signal });
    return response.ok ? await response.json() : `The answer was HTTP ${response.status}.`;
  } catch (error) {
    if (error instanceof SyntaxError) return 'The answer was not JSON.';
    return signal.aborted ? `No answer came within ${duration(PATIENCE_MS / 1000)}.` : 'The connection failed.';
  }
}

async function poll() {
  const status = await fetchStatus();
  setTimeout(poll, POLL_MS);
  if (typeof status === 'string') {
    remember(null);
    showUnreachable(status);
  } else {
    remember(status);
    showStatus(status);
    for (const chart of charts) chart.draw();
  }
}

show(find('#host'), location.host);
poll();
