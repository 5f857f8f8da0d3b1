// One of a lent tab's cores, as a device of the agents' protocol: it takes leases, runs their tasks in turn, and reports.

import { PROTOCOL_VERSION, pause } from "./connection.js";
import { MAX_INPUT_BYTES, Runner } from "./runner.js";

/** @import { Connection } from "./connection.js" */
/** @import { Jobs } from "./runner.js" */
/**
 * A lease, and those of its tasks that have not ended, by position.
 * @typedef {{ grant: Grant, open: Map<number, TaskItem> }} Held
 */
/** @typedef {{ held: Held, position: number, busy: number, result: Blob }} Finished */
/**
 * What a tab's slots share.
 * @typedef {object} Host
 * @property {Connection} connection
 * @property {Jobs} jobs
 * @property {AbortSignal} signal
 * @property {number} slots
 * @property {number} instance
 * @property {<T>(call: () => Promise<T>) => Promise<T>} inTurn Makes a call that may wait for work.
 * @property {(tasks: number) => void} onReported
 */

const FIRST_SLOT_INDEX = 32;
/** What a slot offers a job that says how much it needs. */
const MEMORY_BYTES = 1 << 30;
/** While it has tasks left, a slot gathers results for this long before it reports them. */
const GATHERING_MS = 100;
const MAX_REPORTS = 128;
const MAX_CALL_BYTES = 8 << 20;

export const randomId = () => Math.floor(Math.random() * 2 ** 48);

/**
 * @param {Iterable<number>} positions In ascending order.
 * @returns {BlockRange[]}
 */
function rangesOf(positions) {
  /** @type {BlockRange[]} */
  const ranges = [];
  for (const position of positions) {
    const last = ranges.at(-1);
    if (last?.end === position) last.end += 1;
    else ranges.push({ start: position, end: position + 1 });
  }
  return ranges;
}

/** @type {(grant: Grant) => Held} */
function hold(grant) {
  const positions = grant.lease.ranges.flatMap(({ start, end }) =>
    Array.from({ length: end - start }, (_, at) => start + at),
  );
  return { grant, open: new Map(grant.tasks?.map((item, index) => [positions[index], item])) };
}

export class Slot {
  #host;
  #number;
  #runner;
  #run = randomId();
  #call = 0;
  #roundTripMs = 0;
  /** @type {Held[]} */
  #held = [];
  /** @type {Finished[]} */
  #finished = [];
  /** @type {{ held: Held, message: string }[]} */
  #failures = [];
  /** @type {{ held: Held, position: number, began: number, cancel: AbortController } | undefined} */
  #running;
  #isWorking = false;
  /** The share of its time for which the grid's power budget lets it compute. */
  #share = 1;
  /** Aborted when there is something to tell the server. */
  #news = new AbortController();

  /**
   * @param {Host} host
   * @param {number} number From 0.
   */
  constructor(host, number) {
    this.#host = host;
    this.#number = number;
    this.#runner = new Runner(host.connection, host.jobs);
    // This must not wait for a promise, since the tab may be closing.
    host.signal.addEventListener("abort", () => {
      this.#running?.cancel.abort();
      if (this.#call || this.#held.length) this.#leave();
    });
  }

  /** What it is computing. */
  get label() {
    return this.#running?.held.grant.label;
  }

  /** Calls the server until the host stops. Throws if the server refuses the host. */
  async serve() {
    const { signal, inTurn } = this.#host;
    while (!signal.aborted) {
      if (this.#held.length) {
        const reply = await this.#sync();
        const news = AbortSignal.any([signal, this.#news.signal]);
        if (this.#held.length && !this.#finished.length) await pause(reply.next_call / 1000, news);
        if (this.#hasTasks()) await pause(GATHERING_MS, signal);
        continue;
      }
      // A browser has only six connections to a server, so one slot at a time waits there for work.
      if (this.#call) await this.#leave();
      await inTurn(async () => {
        while (!this.#held.length) {
          const { waited, next_call } = await this.#sync();
          // A server that has no room for a waiting call says when to ask again.
          const least = waited < 1000 * GATHERING_MS ? 10 * GATHERING_MS : 0;
          if (!this.#held.length) await pause(Math.max(least, next_call / 1000), signal);
        }
      });
    }
  }

  #hasTasks() {
    return this.#held.some(({ open }) => open.size);
  }

  /** Hands back what it holds. Its next call starts a new run. */
  #leave() {
    const { request, results } = this.#request();
    const claims = request.claims.map((claim) => ({ ...claim, open: [] }));
    this.#runner.release();
    this.#held = [];
    this.#run = randomId();
    this.#call = 0;
    return this.#host.connection.leave({ ...request, claims, wants_work: false, leaving: true }, results);
  }

  /** The next call, with the results of as many finished tasks as fit it. */
  #request() {
    /** @type {{ lease: number, range: BlockRange, busy: number, bytes: number }[]} */
    const reports = [];
    const results = [];
    let bytes = 0;
    for (const { held, position, busy, result } of this.#finished) {
      if (reports.length === MAX_REPORTS || bytes > MAX_CALL_BYTES) break;
      const lease = held.grant.lease.id;
      let report = reports.at(-1);
      if (report?.lease !== lease || report.range.end !== position) {
        report = { lease, range: { start: position, end: position }, busy: 0, bytes: 0 };
        reports.push(report);
      }
      report.range.end += 1;
      report.busy += busy;
      report.bytes += result.size;
      bytes += result.size;
      results.push(result);
    }
    const later = this.#finished.slice(results.length);
    const claims = this.#held.map((held) => {
      const unreported = later.filter((task) => task.held === held).map((task) => task.position);
      return {
        lease: held.grant.lease,
        mac: held.grant.mac,
        open: rangesOf([...unreported, ...held.open.keys()]),
      };
    });
    const { slots, instance } = this.#host;
    const running = this.#running;
    const request = {
      version: PROTOCOL_VERSION,
      device: {
        index: FIRST_SLOT_INDEX + this.#number,
        name: `${slots} task slot${slots > 1 ? "s" : ""}`,
        driver: "WebAssembly",
      },
      abilities: { features: ["wasi/1"], cores: 1, memory: MEMORY_BYTES, disk: MAX_INPUT_BYTES },
      instance,
      run: this.#run,
      call: this.#call,
      claims,
      reports,
      failures: this.#failures.map(({ held, message }) => ({ lease: held.grant.lease.id, message })),
      loaded: running ? [running.held.grant.lease.job_id] : [],
      wants_work: !this.#hasTasks(),
      leaving: false,
      round_trip: Math.round(1000 * this.#roundTripMs),
      task: running && {
        lease: running.held.grant.lease.id,
        position: running.position,
        time: Math.round(1000 * (performance.now() - running.began)),
        memory: 0,
        log: "",
      },
    };
    return { request, results };
  }

  async #sync() {
    this.#news = new AbortController();
    const { request, results } = this.#request();
    const began = performance.now();
    const reply = await this.#host.connection.sync(request, results);
    this.#host.signal.throwIfAborted();
    if (reply.is_copy) throw new Error("another tab is lent under the same name");
    this.#roundTripMs = Math.max(0, performance.now() - began - reply.waited / 1000);
    this.#call += 1;
    this.#share = reply.duty?.share ?? 1;
    this.#finished.splice(0, results.length);
    this.#failures.splice(0, request.failures.length);
    this.#host.onReported(results.length);
    for (const held of this.#held) {
      const kept = reply.kept.find(({ lease }) => `${lease}` === `${held.grant.lease.id}`)?.ranges ?? [];
      for (const position of held.open.keys())
        if (!kept.some(({ start, end }) => start <= position && position < end)) held.open.delete(position);
    }
    if (this.#running && !this.#running.held.open.has(this.#running.position)) this.#running.cancel.abort();
    const unsent = [...this.#finished, ...this.#failures];
    this.#held = this.#held.filter((held) => held.open.size || unsent.some((it) => it.held === held));
    this.#held.push(...reply.grants.map(hold));
    if (!this.#isWorking) this.#work();
    return reply;
  }

  /** Runs tasks for as long as it has any. */
  async #work() {
    this.#isWorking = true;
    const { signal } = this.#host;
    while (!signal.aborted && this.#share > 0) {
      const held = this.#held.find(({ open }) => open.size);
      if (!held) break;
      const [[position, item]] = held.open;
      const began = performance.now();
      const cancel = new AbortController();
      this.#running = { held, position, began, cancel };
      try {
        const result = await this.#runner.run(held.grant, position, item, cancel.signal);
        const busy = Math.ceil(1000 * (performance.now() - began));
        if (held.open.delete(position)) this.#finished.push({ held, position, busy, result });
      } catch (error) {
        if (!cancel.signal.aborted) {
          held.open.clear();
          this.#failures.push({ held, message: `${error}` });
        }
      }
      this.#running = undefined;
      this.#news.abort();
      if (this.#share > 0 && this.#share < 1)
        await pause((performance.now() - began) * (1 / this.#share - 1), signal);
    }
    this.#isWorking = false;
  }
}
