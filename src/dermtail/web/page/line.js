// The cases that wait for the server. None is lost while the server is away, or wants another token.

import { call, pause } from "./api.js";
import { filesOf } from "./form.js";

const AT_ONCE = 4; // A browser opens six connections, and one must stay free to ask after the server.
const SECONDS_BETWEEN_CHECKS = 2, SECONDS_FOR_A_CHECK = 10, SECONDS_FOR_AN_ANSWER = 60;
const ATTEMPTS = 3;

export class Line {
  // `page` is told of each `answered` and `refused` job, of each new `model`, of any `trouble`, and when the line has `changed`.
  constructor(page) {
    Object.assign(this, { page, token: "", about: null, ready: false, waiting: [], sending: new Set() });
  }

  get length() {
    return this.waiting.length + this.sending.size;
  }

  // A job has a `form`, and the `number` that keeps its place.
  add(jobs) {
    this.waiting.push(...jobs);
    this.waiting.sort((a, b) => a.number - b.number);
    while (this.ready && this.waiting.length && this.sending.size < AT_ONCE) this.send(this.waiting.shift());
  }

  clear() {
    const sent = [...this.sending];
    this.waiting = [];
    this.sending.clear();
    sent.forEach((job) => job.stop.abort());
  }

  async watch() {
    for (;;) {
      await this.check();
      await pause(SECONDS_BETWEEN_CHECKS);
    }
  }

  async check() {
    const { token } = this;
    const about = await call("model", token, null, AbortSignal.timeout(1000 * SECONDS_FOR_A_CHECK)).catch((error) => error);
    if (token !== this.token) return;
    this.ready = !(about instanceof Error);
    if (!this.ready) {
      [...this.waiting, ...this.sending].forEach((job) => (job.attempts = 0));
      this.sending.forEach((job) => job.stop.abort());
      return this.page.trouble(about.status === 401 ? "locked" : "away");
    }
    const before = this.about;
    this.about = about;
    if (about.version !== before?.version) this.page.model(about, before);
    if (!this.sending.size) this.heardAt = Date.now();
    this.page.trouble(Date.now() - this.heardAt > 1000 * SECONDS_FOR_AN_ANSWER ? "hung" : "");
    this.add([]);
  }

  async send(job) {
    job.stop = new AbortController();
    job.attempts ??= 0;
    if (!this.sending.size) this.heardAt = Date.now();
    this.sending.add(job);
    const outcome = await this.ask(job).catch((error) => error);
    if (!this.sending.delete(job)) return; // It was cleared meanwhile.
    this.heardAt = Date.now();
    const failed = outcome instanceof Error;
    // A case that breaks its connection while the server is there must not hold up the others for ever.
    const cutOff = failed && outcome.status === 0 && ++job.attempts < ATTEMPTS;
    if (cutOff || (failed ? outcome.status === 401 : outcome.version !== this.about.version)) {
      this.ready = false; // Until the next check.
      this.waiting.push(job);
    } else if (failed) {
      this.page.refused(job, outcome.status === 0 ? "Its upload broke off three times." : outcome.message);
    } else {
      this.page.answered(job, outcome);
    }
    this.add([]);
    this.page.changed();
  }

  async ask({ form, stop }) {
    const files = filesOf(form), most = this.about.most_bytes;
    if (files.reduce((sum, file) => sum + file.size, 0) > most) throw new Error(`It is over the limit of ${most / 1e6} MB. Send a smaller copy.`);
    await Promise.all(files.map((file) => file.slice(0, 1).arrayBuffer())).catch(() => {
      throw new Error("Its file can't be opened. It may have been moved or changed.");
    });
    return call("predict?card=true", this.token, form, stop.signal);
  }
}
