// Says how a purchase ended: on the response, and in its headers for libraries that pass on nothing else.

import { amended } from "./body.js";
import type { Denied } from "./errors.js";
import { type Outcome, type Payment, type Settlement, sellerCost, wasCollected } from "./payment.js";

export interface PaidResponse extends Response {
  outcome?: Outcome;
  /** Set if the request was paid for. It holds the receipt. */
  payment?: Payment;
  /** What the seller says became of the payment. */
  settlement?: Settlement;
  /** For a metered payment, what the seller says that it charged, in the policy's currency. */
  sellerCost?: string;
  /** Set on a 402 that is for sale by a method that signerd does not sign. */
  denied?: Denied;
}

// The seller may yet serve the same request.
const TRY_AGAIN = [408, 409, 425, 429];

export function outcomeOf(status: number, settlement?: Settlement): Outcome {
  if (status < 400) return "delivered";
  if (wasCollected(settlement)) return "refused";
  return status >= 500 || TRY_AGAIN.includes(status) || settlement?.pending ? "unknown" : "refused";
}

export function unpaid(response: Response): PaidResponse {
  return Object.assign(response, { outcome: "not_paid" as const });
}

export function unsupported(response: Response, denied: Denied): PaidResponse {
  const headers = marked(response, { "signerd-outcome": "not_paid", "signerd-denial": denied.tag });
  // Node cancels the body of a fetched Response that is collected, unless something reads it.
  const unread = response.body?.pipeThrough(new TransformStream()) ?? null;
  return Object.assign(unpaid(amended(response, headers, unread)), { denied });
}

export function paid(
  response: Response,
  body: ReadableStream | null,
  payment: Payment,
  settlement: Settlement | undefined,
): PaidResponse {
  const outcome = outcomeOf(response.status, settlement);
  const headers = marked(response, {
    "signerd-outcome": outcome,
    // A request id may hold what a header cannot.
    "signerd-request-id": payment.requestId.replace(/[^ -~]+/g, encodeURIComponent),
    "signerd-payment-id": payment.receipt.paymentId,
  });
  const receipt = { outcome, payment, settlement, sellerCost: sellerCost(payment, settlement) };
  return Object.assign(amended(response, headers, body), receipt);
}

function marked(response: Response, ours: Record<string, string>): Headers {
  const headers = new Headers([...response.headers].filter(([name]) => !name.startsWith("signerd-")));
  for (const [name, value] of Object.entries(ours)) headers.set(name, value);
  // OpenAI's SDKs, and others from the same generator, obey this.
  if (response.status >= 400) headers.set("x-should-retry", "false");
  return headers;
}
