// Turns the statistics API's running totals into rates, for each version and for the whole server.

export const SPAN_MS = 60000;
const COUNTERS = ["requests", "failures", "requestNs", "queueNs", "rows", "batches"];

export const keyOf = ({ name, version }) => (version ? `${name}/${version}` : name);

function totalsOf({ inference_stats: stats = {}, inference_count, execution_count }) {
  return {
    requests: stats.success?.count,
    failures: stats.fail?.count,
    requestNs: stats.success?.ns,
    queueNs: stats.queue?.ns,
    rows: inference_count,
    batches: execution_count,
  };
}

const counters = (value) => Object.fromEntries(COUNTERS.map((name) => [name, value(name)]));
const ratio = (part, whole) => (whole ? part / whole : null);

export class History {
  #totals = new Map();
  #steps = [];
  #time = null;

  add(modelStats, time) {
    const totals = new Map(modelStats.map((model) => [keyOf(model), totalsOf(model)]));
    const changes = new Map();
    for (const [key, now] of totals) {
      const before = this.#totals.get(key) ?? now;
      // A reload or a restart begins the totals again.
      const restarted = COUNTERS.some((name) => now[name] < before[name]);
      changes.set(key, counters((name) => (now[name] ?? 0) - (restarted ? 0 : before[name] ?? 0)));
    }
    if (this.#time !== null) this.#steps.push({ time, seconds: (time - this.#time) / 1e3, changes });
    this.#steps = this.#steps.filter((step) => time - step.time <= SPAN_MS);
    this.#totals = totals;
    this.#time = time;
  }

  totals(key) {
    return this.#totals.get(key);
  }

  /** Oldest first. Without a key, of all models. A mean of nothing is null. */
  points(key) {
    return this.#steps.map(({ time, seconds, changes }) => {
      const parts = key ? [changes.get(key) ?? {}] : [...changes.values()];
      const sum = counters((name) => parts.reduce((total, part) => total + (part[name] ?? 0), 0));
      return {
        age: this.#time - time,
        succeeded: sum.requests / seconds,
        failed: sum.failures / seconds,
        total: ratio(sum.requestNs / 1e6, sum.requests),
        queue: ratio(sum.queueNs / 1e6, sum.requests),
        batch: ratio(sum.rows, sum.batches),
      };
    });
  }
}
