// Gets a call to some replica of the signer, under the credential that is in the file now.

import { setTimeout as sleep } from "node:timers/promises";
import { type ServiceError, status } from "@grpc/grpc-js";
import type { Credential, CredentialSource } from "./credential.js";
import { Endpoint, type Method } from "./endpoint.js";
import {
  InvalidRequest,
  NotFound,
  PermissionDenied,
  SignerError,
  Throttled,
  Unauthenticated,
  Unavailable,
} from "./errors.js";

const ANSWERS: Partial<Record<status, typeof SignerError>> = {
  [status.RESOURCE_EXHAUSTED]: Throttled,
  [status.INVALID_ARGUMENT]: InvalidRequest,
  [status.UNAUTHENTICATED]: Unauthenticated,
  [status.PERMISSION_DENIED]: PermissionDenied,
  [status.NOT_FOUND]: NotFound,
};

const PATIENCE_MS = 2000;
// With no other endpoint left to try, giving up early gains nothing.
const LAST_PATIENCE_MS = 30_000;
// A replica that says this has ended the connection, so that a load balancer can choose again.
const TRY_ELSEWHERE = " Another replica may be ready.";
// When to try again, in milliseconds since every endpoint first failed. A load balancer takes a few seconds to learn
// that a replica is not ready.
const AFTER_UNREACHED = [0, 100, 250, 500, 750, 1000, 1500, 2000];
const AFTER_UNREADY = [0, 1000, 4000];

/** The channels of one version of the credential. They are closed when it is replaced and their calls are over. */
class Replicas {
  readonly credential: Credential;
  readonly #endpoints: Endpoint[];
  #preferred = 0;
  #calls = 0;
  #retired = false;

  constructor(credential: Credential) {
    this.credential = credential;
    this.#endpoints = credential.endpoints.map((address) => new Endpoint(address, credential));
  }

  /**
   * Tries each endpoint, from the one that answered last, and then again those whose failure may soon pass. Every
   * call of the service is safe to repeat.
   */
  async ask<Request, Answer>(
    method: Method<Request, Answer>,
    request: () => Request,
    deadline: number,
    signal?: AbortSignal,
  ): Promise<Answer> {
    let turns = [...this.#endpoints.slice(this.#preferred), ...this.#endpoints.slice(0, this.#preferred)];
    let failedAt: number | undefined;
    const failures = new Map<Endpoint, { why: string; again: number[] }>();
    this.#calls++;
    try {
      for (;;) {
        for (const endpoint of turns) {
          signal?.throwIfAborted();
          const index = this.#endpoints.indexOf(endpoint);
          const patienceMs = !failedAt && endpoint === turns.at(-1) ? LAST_PATIENCE_MS : PATIENCE_MS;
          const message = request();
          try {
            const answer = await endpoint.send(method, message, { deadline, patienceMs, signal });
            this.#preferred = index;
            return answer;
          } catch (error) {
            signal?.throwIfAborted();
            const failure = diagnose(error as ServiceError);
            // A replica's reason for being unready says more than a load balancer that then has none to offer.
            if (failures.get(endpoint)?.again !== AFTER_UNREADY) failures.set(endpoint, failure);
            this.#preferred = (index + 1) % this.#endpoints.length;
            if (Date.now() >= deadline) break;
          }
        }
        const now = Date.now();
        failedAt ??= now;
        const waited = now - failedAt;
        const pause =
          Math.min(...[...failures.values()].flatMap(({ again }) => again.filter((at) => at >= waited))) - waited;
        if (now + pause >= deadline) break;
        turns = turns.filter((endpoint) => failures.get(endpoint)?.again.length);
        await sleep(pause + 1, undefined, { signal }).catch(() => signal?.throwIfAborted());
      }
      throw new Unavailable(
        [...failures].map(([{ address }, { why }]) => `The signer at ${address} failed: ${why}.`).join(" "),
      );
    } finally {
      this.#calls--;
      if (this.#retired) this.retire();
    }
  }

  retire(): void {
    this.#retired = true;
    if (this.#calls === 0) for (const endpoint of this.#endpoints) endpoint.close();
  }
}

/** What to tell the caller, and when to try again. Throws if the failure is the signer's answer. */
function diagnose(error: ServiceError): { why: string; again: number[] } {
  const { code, metadata, details = String(error) } = error;
  const Kind = ANSWERS[code];
  if (Kind) throw new Kind(details);
  const why = explain(details.replace(TRY_ELSEWHERE, ""));
  if (details.endsWith(TRY_ELSEWHERE)) return { why, again: AFTER_UNREADY };
  // gRPC gives its own failures the same codes as the daemon's, but they come with no headers.
  const isDaemons = String(metadata?.get("content-type")).startsWith("application/grpc");
  return { why, again: isDaemons ? [] : AFTER_UNREACHED };
}

function explain(details: string): string {
  if (details.includes("ECONNREFUSED")) return "connection refused. Check that `signerd serve` is running there";
  const why = details.replace(/[.\s]*(Resolution note:\s*)?$/, "");
  if (!why.startsWith("No connection established")) return why;
  return `${why}. Check that \`signerd serve\` is running there, and that this credential is its own and not expired`;
}

export class Connection {
  readonly #source: CredentialSource;
  #stamp: string;
  #replicas: Replicas;
  #closed = false;

  constructor(source: CredentialSource) {
    this.#source = source;
    this.#stamp = source.stamp();
    this.#replicas = new Replicas(source.read());
  }

  get agents(): readonly string[] {
    return this.#current().credential.agents;
  }

  get endpoints(): readonly string[] {
    return this.#current().credential.endpoints;
  }

  /** `request` is built for each attempt, so that a challenge's age stays true. */
  async call<Request, Answer>(
    method: Method<Request, Answer>,
    request: () => Request,
    timeoutMs: number,
    signal?: AbortSignal,
    evenIfClosed = false,
  ): Promise<Answer> {
    const deadline = Date.now() + timeoutMs;
    for (;;) {
      const replicas = evenIfClosed && this.#closed ? this.#replicas : this.#current();
      try {
        return await replicas.ask(method, request, deadline, signal);
      } catch (error) {
        // The old credential may have been replaced and revoked while this call was on its way.
        if (!(error instanceof Unauthenticated) || this.#current() === replicas) throw error;
      }
    }
  }

  /** Keeps no channel open between calls from now on. */
  release(): void {
    this.#replicas.retire();
  }

  close(): void {
    this.#closed = true;
    this.#replicas.retire();
  }

  #current(): Replicas {
    if (this.#closed) throw new SignerError("This Signer is closed. Make another with Signer.fromFile().");
    const now = this.#source.stamp();
    if (now !== this.#stamp) {
      this.#stamp = now;
      try {
        const fresh = new Replicas(this.#source.read());
        this.#replicas.retire();
        this.#replicas = fresh;
      } catch (error) {
        // A file that is being copied into place is missing or cut short for a moment.
        process.emitWarning(`Keeping the credential in use. ${(error as Error).message}`);
      }
    }
    return this.#replicas;
  }
}
