// The two things that a client keeps in memory because the signer does not store them: the bytes of a payment that was
// sent, and a job's challenge. Which purchases are unfinished, only the signer knows.

import { createHash } from "node:crypto";
import type { Hop } from "./hop.js";
import { identityOf } from "./identity.js";
import type { Purchase } from "./options.js";
import { hideSecrets, type Payment } from "./payment.js";

const MAX_BYTES = 32 * 1024 * 1024;
const ENTRY_BYTES = 1024;
const DAY_MS = 86_400_000;

/** Forgets an entry when its time is up, and the oldest when there is too much. */
class Expiring<Value> {
  readonly #entries = new Map<string, { value: Value; bytes: number; timer: NodeJS.Timeout }>();
  #bytes = 0;

  get(key: string): Value | undefined {
    return this.#entries.get(key)?.value;
  }

  set(key: string, value: Value, size: number, forMs: number): void {
    this.delete(key);
    const bytes = ENTRY_BYTES + key.length + size;
    const timer = setTimeout(() => this.delete(key), Math.max(1, Math.min(forMs, DAY_MS))).unref();
    this.#entries.set(key, { value, bytes, timer });
    this.#bytes += bytes;
    for (const oldest of this.#entries.keys()) {
      if (this.#bytes <= MAX_BYTES) break;
      this.delete(oldest);
    }
  }

  delete(key: string): void {
    const entry = this.#entries.get(key);
    if (!entry) return;
    clearTimeout(entry.timer);
    this.#entries.delete(key);
    this.#bytes -= entry.bytes;
  }
}

/** A payment echoes its challenge, which may differ each time. Some sellers compare all of a retry's bytes. */
export class Payloads {
  readonly #sent = new Expiring<Pick<Payment, "headerName" | "headerValue" | "paymentJson">>();

  /** The payment, in the bytes in which its signature was first sent. */
  asFirstSent(payment: Payment): Payment {
    const { signature, headerName, headerValue, paymentJson } = payment;
    const first = this.#sent.get(signature);
    if (first) return hideSecrets({ ...payment, signature, ...first });
    const leftMs = payment.authorization.validBefore * 1000 - Date.now();
    this.#sent.set(signature, { headerName, headerValue, paymentJson }, 2 * headerValue.length, leftMs);
    return payment;
  }

  has(signature = ""): boolean {
    return this.#sent.get(signature) !== undefined;
  }

  forget(payment: Payment): void {
    this.#sent.delete(payment.signature);
  }
}

/** A purchase that the seller answered with 202. A poll's own 402 may have other terms than the job's. */
export interface Job {
  requestId: string;
  challenge: Pick<Purchase, "header" | "body">;
}

/** Within it, a request id names one purchase. */
export interface Whose {
  agent: string;
  customer: string;
}

export class Jobs {
  readonly #byId = new Expiring<{ job: Job; polls: string[] }>();
  readonly #idByPoll = new Expiring<string>();

  /** `hop` is the request that got the 202, and `urls` are those that it named. */
  keep(buyer: Whose, hop: Hop, urls: string[], job: Job): void {
    const key = keyOf(buyer, job.requestId);
    const polls = urls.map((url) => keyOf(buyer, url, identityOf(hop.headers)));
    for (const poll of polls) this.#idByPoll.set(poll, job.requestId, 0, DAY_MS);
    const known = this.#byId.get(key);
    if (known) known.polls = [...new Set([...known.polls, ...polls])].slice(-64);
    else this.#byId.set(key, { job, polls }, (job.challenge.header ?? job.challenge.body ?? "").length, DAY_MS);
  }

  /** The job that a request seems to poll: under the job's request id, or as a GET with none. The signer decides. */
  polledBy(buyer: Whose, hop: Hop, requestId?: string): Job | undefined {
    const found = this.#idByPoll.get(keyOf(buyer, hop.url.href, identityOf(hop.headers)));
    const fits = requestId === undefined ? hop.method === "GET" : requestId === found;
    return found !== undefined && fits ? this.#byId.get(keyOf(buyer, found))?.job : undefined;
  }

  forget(buyer: Whose, requestId: string): void {
    const key = keyOf(buyer, requestId);
    for (const poll of this.#byId.get(key)?.polls ?? []) {
      if (this.#idByPoll.get(poll) === requestId) this.#idByPoll.delete(poll);
    }
    this.#byId.delete(key);
  }
}

/** A hash, since a job's URL may hold a secret. */
function keyOf({ agent, customer }: Whose, ...parts: string[]): string {
  return createHash("sha256")
    .update(JSON.stringify([agent, customer, ...parts]))
    .digest("base64");
}
