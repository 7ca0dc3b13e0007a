// An OpenTelemetry span for each try at a purchase, in a program that uses OpenTelemetry.
//
// A span holds only the signer's words and the seller's host. A URL's path, its query, a request id and an error's text
// can each carry a secret, and traces are read by many.

import type * as pb from "./gen/signerd/v1/signer.js";
import type { Outcome } from "./payment.js";

type Facts = Record<string, string | boolean | undefined>;

interface Recorded {
  spanContext(): { traceId: string };
  setAttributes(facts: Facts): void;
  setStatus(status: { code: number }): void;
  end(): void;
}

interface Registered {
  trace?: { getTracer(name: string): { startSpan(name: string): Recorded } };
}

// Every copy of @opentelemetry/api 1.x keeps the program's provider here. Reading it needs no import, which a bundler
// would have to resolve even where the package is not installed.
const REGISTERED = Symbol.for("opentelemetry.js.api.1");
const ERROR = 2;
const TRACEPARENT = /^(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?$/;

/** Without a tracer provider, it only finds the trace id: that of the request's `traceparent`, or the environment's. */
export class Span {
  /** For the signer to keep with the purchase. */
  readonly traceId?: string;
  #span?: Recorded;
  #facts: Facts = {};
  #held = false;

  constructor(agent: string, customer: string, url: string | URL, method = "GET", traceparent = "") {
    this.traceId = (TRACEPARENT.exec(traceparent) ?? TRACEPARENT.exec(process.env.TRACEPARENT?.trim() ?? ""))?.[1];
    const provider = (globalThis as { [REGISTERED]?: Registered })[REGISTERED]?.trace;
    this.#span = provider?.getTracer("signerd-client").startSpan("signerd.purchase");
    if (!this.#span) return;
    const { traceId } = this.#span.spanContext();
    if (/^(?!0+$)[0-9a-f]{32}$/i.test(traceId)) this.traceId = traceId.toLowerCase();
    this.#facts = {
      "signerd.agent": agent,
      "signerd.customer": customer,
      "http.request.method": method,
      "server.address": URL.canParse(String(url)) ? new URL(url).hostname : "",
    };
  }

  /** The tag is that of the latest answer, so a hold that ends in a payment leaves none. */
  decided({ signed, pending, denied, customer, signedBefore }: pb.AuthorizeResponse): void {
    if (!this.#span) return;
    const facts = this.#facts;
    this.#held = pending !== undefined;
    facts["signerd.tag"] = pending?.holds[0]?.tag ?? denied?.tag;
    facts["signerd.customer"] ||= customer;
    if (!signed) return;
    facts["signerd.signed_before"] ??= signedBefore;
    facts["signerd.cost"] = signed.cost;
    facts["signerd.currency"] = signed.currency;
    facts["signerd.payment_id"] = signed.receipt?.paymentId;
  }

  /** Only the first call counts. A caller that `onlySigns` sends the payment itself, and learns the outcome. */
  end(outcome: Outcome, onlySigns = false): void {
    const span = this.#span;
    this.#span = undefined;
    if (!span) return;
    const known = Object.entries(this.#facts).filter(([, value]) => value !== undefined && value !== "");
    span.setAttributes({ ...Object.fromEntries(known), "signerd.outcome": outcome });
    if (!(outcome === "delivered" || this.#held || onlySigns)) span.setStatus({ code: ERROR });
    span.end();
  }
}
