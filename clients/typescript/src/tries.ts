// Tells the signer which tries are still working and how each ended. From that, it finds an unfinished purchase again.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Connection } from "./connection.js";
import type { Method } from "./endpoint.js";
import { InvalidRequest, PermissionDenied, Unauthenticated } from "./errors.js";
import * as pb from "./gen/signerd/v1/signer.js";

const KEEP_AFTER_MS = 1000;
const KEEP_TIMEOUT_MS = 30_000;
const REPORT_TIMEOUT_MS = 3000;
const MAX_REPORTS = 1024;
const MAX_REPORTS_IN_A_CALL = 64;
const MAX_PAUSE_MS = 30_000;
// By then the signer continues the purchase no more.
const RESEND_FOR_MS = 3_600_000;
// For so long, the signer may yet run an Authorize that it has not answered.
const LATE_MS = 60_000;

/** One request of the caller, from its first 402 until the caller has its answer or has given up. */
export class Try {
  readonly fields: pb.Try;
  readonly customer: string;
  readonly began = performance.now();
  /** The purchase: the caller's own id, or the one under which the signer has recorded it. */
  requestId?: string;
  /** The signer knows of this try, or may, and so must hear how it ends. */
  known = false;
  /** The signer counts it as working on its purchase, or may. */
  watched: boolean;
  /** An Authorize got no answer. */
  unanswered = false;
  /** It waits for nothing but its caller, who holds a response and may never read it. */
  idle = false;
  /** What the seller said of a payment, until the signer is told. */
  claim?: pb.ReportSettlementRequest;

  constructor(fields: Omit<pb.Try, "id">, customer: string, requestId?: string) {
    this.customer = customer;
    this.fields = { ...fields, id: randomUUID() };
    this.requestId = requestId;
    this.watched = requestId === undefined;
  }
}

export type Ending = Pick<pb.TryReport, "ending"> & Partial<Pick<pb.TryReport, "pollUrls" | "jobDone">>;

interface Unsettled {
  acknowledged: boolean;
  /** It rides with each Authorize until then, even if it is acknowledged. */
  ridesUntil: number;
  givenUpAt: number;
}

/** The tries of one agent on one connection. Each report names its own customer. */
export class Tries {
  readonly #connection: Connection;
  readonly #agent: string;
  readonly #client: string;
  /** Oldest first. */
  readonly #working = new Set<Try>();
  readonly #reports = new Map<pb.TryReport, Unsettled>();
  #keeping = false;
  #keepCall?: AbortController;
  #resending = false;

  constructor(connection: Connection, agent: string, client: string) {
    this.#connection = connection;
    this.#agent = agent;
    this.#client = client;
  }

  begin(fields: Omit<pb.Try, "id" | "client">, customer: string, requestId?: string): Try {
    return new Try({ client: this.#client, ...fields }, customer, requestId);
  }

  /** Until it ends, the signer hears that this client is at work. */
  watch(one: Try): void {
    this.#working.add(one);
    if (!this.#keeping) void this.#keep();
  }

  /** Passes on the seller's claim now, for a try that goes on. */
  tell(one: Try): void {
    if (one.claim) this.#queue(one, this.#report(one, { ending: pb.TryEnding.TRY_ENDING_UNSPECIFIED }));
  }

  /** Waits a few seconds at most, or until `signal` aborts, and never fails. */
  async end(one: Try, ending: Ending, signal?: AbortSignal): Promise<void> {
    this.#working.delete(one);
    if (this.#working.size === 0) this.#keepCall?.abort();
    if (!one.known) return;
    const report = this.#report(one, ending);
    if (one.unanswered || !(await this.#send([report], signal))) this.#queue(one, report);
  }

  /** The reports that must reach the signer before it decides anything else. */
  riding(): pb.TryReport[] {
    const unsettled = this.#unsettled();
    const late = [...this.#reports.keys()].filter((report) => this.#reports.get(report)?.acknowledged).reverse();
    return [...unsettled, ...late].slice(0, MAX_REPORTS_IN_A_CALL);
  }

  acknowledge(reports: pb.TryReport[]): void {
    for (const report of reports) Object.assign(this.#reports.get(report) ?? {}, { acknowledged: true });
  }

  #report(one: Try, ending: Ending): pb.TryReport {
    const { fields, customer, requestId, claim } = one;
    one.claim = undefined;
    return pb.TryReport.fromPartial({ of: fields, customer, requestId, settlement: claim, ...ending });
  }

  #queue(one: Try, report: pb.TryReport): void {
    const now = performance.now();
    const ridesUntil = one.unanswered ? now + LATE_MS : 0;
    this.#reports.set(report, { acknowledged: false, ridesUntil, givenUpAt: now + RESEND_FOR_MS });
    for (const oldest of this.#reports.keys()) {
      if (this.#reports.size <= MAX_REPORTS) break;
      this.#reports.delete(oldest);
    }
    if (!this.#resending) void this.#resend();
  }

  /** Drops the reports that are done with, and returns the oldest that the signer has not acknowledged. */
  #unsettled(): pb.TryReport[] {
    const [now, found] = [performance.now(), [] as pb.TryReport[]];
    for (const [report, state] of this.#reports) {
      if (state.acknowledged && 0 < state.ridesUntil && state.ridesUntil <= now) {
        // Once more, for a call that the signer ran after it had this.
        Object.assign(state, { acknowledged: false, ridesUntil: 0, givenUpAt: now + RESEND_FOR_MS });
      }
      const { acknowledged, ridesUntil, givenUpAt } = state;
      if (now >= (acknowledged ? ridesUntil : givenUpAt)) this.#reports.delete(report);
      else if (!acknowledged) found.push(report);
    }
    return found.slice(0, MAX_REPORTS_IN_A_CALL);
  }

  async #resend(): Promise<void> {
    this.#resending = true;
    let pauseMs = 250;
    for (let reports = this.#unsettled(); reports.length > 0; reports = this.#unsettled()) {
      if (await this.#send(reports)) continue;
      await sleep(pauseMs, undefined, { ref: false });
      pauseMs = Math.min(2 * pauseMs, MAX_PAUSE_MS);
    }
    this.#resending = false;
  }

  /** Whether these reports are done with. */
  async #send(reports: pb.TryReport[], signal?: AbortSignal): Promise<boolean> {
    try {
      await this.#call(pb.SignerService.reportTries, { agent: this.#agent, reports }, REPORT_TIMEOUT_MS, signal);
      this.acknowledge(reports);
      return true;
    } catch (error) {
      // A report that the signer will never take must not spoil each Authorize that it rides with.
      if (![InvalidRequest, PermissionDenied, Unauthenticated].some((Kind) => error instanceof Kind)) return false;
      for (const report of reports) this.#reports.delete(report);
      return true;
    }
  }

  /** One timer serves all tries, and a short one costs no call. Node may exit at each pause. */
  async #keep(): Promise<void> {
    this.#keeping = true;
    for (let [oldest] = this.#working; oldest; [oldest] = this.#working) {
      const earlyMs = oldest.began + KEEP_AFTER_MS - performance.now();
      await sleep(earlyMs > 0 ? Math.ceil(earlyMs) : await this.#keepOnce(), undefined, { ref: false });
    }
    this.#keeping = false;
  }

  /** Returns how long to pause. */
  async #keepOnce(): Promise<number> {
    const call = new AbortController();
    this.#keepCall = call;
    const tellClaims = () => {
      for (const one of this.#working) if (performance.now() - one.began >= KEEP_AFTER_MS) this.tell(one);
    };
    tellClaims();
    if (![...this.#working].some((one) => one.watched)) return KEEP_AFTER_MS;
    const timer = setInterval(() => {
      tellClaims();
      // An open call keeps Node running, which a response that nobody reads must not.
      if ([...this.#working].every((one) => one.idle)) call.abort();
    }, KEEP_AFTER_MS);
    try {
      const request = { agent: this.#agent, client: this.#client };
      await this.#call(pb.SignerService.keepTries, request, KEEP_TIMEOUT_MS, call.signal);
      return 1;
    } catch {
      return 250;
    } finally {
      clearInterval(timer);
    }
  }

  /** A caller may close its Signer before it reads a response. */
  #call<Request, Answer>(method: Method<Request, Answer>, request: Request, timeoutMs: number, signal?: AbortSignal) {
    return this.#connection.call(method, () => request, timeoutMs, signal, true);
  }
}
