// What one Signer remembers between requests, so that a retry or a poll is not paid as a new purchase.

import { createHash } from "node:crypto";
import type { Hop } from "./hop.js";
import type { AuthorizeOptions } from "./options.js";
import type { Payment } from "./payment.js";

const MAX_JOBS = 10_000;

/** A purchase that is held or may have been signed, and whose goods have not come. */
export interface Unfinished {
  requestId: string;
  payment?: Payment;
  /** It waits for a person, and nothing is signed. */
  held?: boolean;
  /** When its first signature or its approval ends, in Unix seconds. */
  until: number;
}

/** A purchase that the seller answered with 202 and a URL to poll. */
export interface Job {
  /** What to ask the signer, to get the same payment. */
  order: AuthorizeOptions;
  /** A later 402 at its URL asks for another purchase, unless the caller names this one. */
  over: boolean;
}

export class Memory {
  readonly #unfinished = new Map<string, Unfinished[]>();
  readonly #jobs = new Map<string, Job>();
  #sweepAt = 64;

  /** `key` is from `requestKey`. */
  keep(key: string, purchase: Unfinished): void {
    this.#unfinished.set(key, [...this.#living(key), purchase]);
    if (this.#unfinished.size < this.#sweepAt) return;
    for (const key of this.#unfinished.keys()) if (this.#living(key).length === 0) this.#unfinished.delete(key);
    this.#sweepAt = 64 + 2 * this.#unfinished.size;
  }

  /** Each is given out once: of several equal requests that failed, each retry continues another. */
  take(key: string, requestId?: string): Unfinished | undefined {
    const living = this.#living(key);
    const fitting = living.filter((purchase) => requestId === undefined || purchase.requestId === requestId);
    const first = fitting.find(({ held }) => !held) ?? fitting[0];
    const rest = living.filter((purchase) => purchase.requestId !== first?.requestId);
    if (rest.length > 0) this.#unfinished.set(key, rest);
    else this.#unfinished.delete(key);
    return first;
  }

  keepJob(agent: string, hop: Hop, urls: string[], job: Job): void {
    for (const key of urls.flatMap((url) => [
      pollKey(agent, url, hop, job.order.requestId),
      pollKey(agent, url, hop),
    ])) {
      this.#jobs.delete(key);
      this.#jobs.set(key, job);
    }
    for (const oldest of this.#jobs.keys()) {
      if (this.#jobs.size <= MAX_JOBS) break;
      this.#jobs.delete(oldest);
    }
  }

  /** The job that a request polls: under the job's request id or, until it is over, as a GET with none. */
  job(agent: string, hop: Hop, requestId?: string): Job | undefined {
    const job = this.#jobs.get(pollKey(agent, hop.url.href, hop, requestId));
    return requestId !== undefined || (hop.method === "GET" && !job?.over) ? job : undefined;
  }

  #living(key: string): Unfinished[] {
    return (this.#unfinished.get(key) ?? []).filter(({ until }) => until * 1000 > Date.now());
  }
}

/** The request id that an Idempotency-Key header stands for. The Python client gives the same. */
export function idempotentId(hop: Hop): string | undefined {
  const key = hop.headers.get("idempotency-key");
  // A header's value holds its bytes as Latin-1.
  const named = Buffer.from([key, hop.method.toUpperCase(), hop.url.href, hop.body?.hash ?? ""].join("\n"), "latin1");
  return key ? `idem-${createHash("sha256").update(named).digest("hex")}` : undefined;
}

/** Equal for a request and its retry. */
export function requestKey(agent: string, hop: Hop): string {
  return hashed(agent, hop.method, hop.url.href, hop.body?.hash ?? "", hop.headers.get("authorization"));
}

function pollKey(agent: string, url: string, hop: Hop, requestId?: string): string {
  return hashed(agent, url, requestId, requestId === undefined ? hop.headers.get("authorization") : "");
}

function hashed(...parts: unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("base64");
}
