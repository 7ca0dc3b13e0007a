// The paying fetch: one call is one purchase, under one request id.

import { randomUUID } from "node:crypto";
import { discard, failingWith } from "./body.js";
import { Denied, InvalidRequest, PaymentUnconfirmed, Pending, SignerError } from "./errors.js";
import { firstHop, follow, type Hop, PAYMENT_HEADERS, send } from "./hop.js";
import type { Payment, Settlement } from "./payment.js";
import type { AuthorizeOptions, Signer } from "./signer.js";
import { readChallenge, readSettlement } from "./x402.js";

export interface PayOptions extends Pick<AuthorizeOptions, "maxAmount" | "reason" | "labels" | "context"> {
  /** Names this purchase for good; random if left out. Give one to make your own retries safe. */
  requestId?: string;
  /** Wait for a person instead of throwing Pending: `true` until the approval ends, or so many milliseconds. */
  waitForApproval?: boolean | number;
}

export interface PayingRequestInit extends RequestInit {
  signerd?: PayOptions;
}

export interface PaidResponse extends Response {
  /** Set if the request was paid for. It holds the receipt. */
  payment?: Payment;
  /** What the seller says became of the payment. */
  settlement?: Settlement;
}

export type PayingFetch = (input: string | URL | Request, init?: PayingRequestInit) => Promise<PaidResponse>;

const OPTIONS = ["requestId", "maxAmount", "reason", "labels", "context", "waitForApproval"];
// A stale quote or an approval costs one challenge, and a seller that keeps changing its terms must not cost more.
const MAX_CHALLENGES = 4;
const REPORT_TIMEOUT_MS = 5000;

export function payingFetch(signer: Signer): PayingFetch {
  return async (input, { signerd: options = {}, ...init } = {}) => {
    // A misspelt maximum or request id must not be ignored.
    const unknown = Object.keys(options).find((key) => !OPTIONS.includes(key));
    if (unknown) throw new InvalidRequest(`\`signerd.${unknown}\` is not an option. These are: ${OPTIONS.join(", ")}.`);
    const { waitForApproval, ...details } = options;
    const requestId = options.requestId ?? randomUUID();
    const patience = waitForApproval === true ? Infinity : Number(waitForApproval ?? 0);
    if (!(patience >= 0)) throw new InvalidRequest("`waitForApproval` takes a number of milliseconds, or true.");
    const waitUntil = performance.now() + patience;

    let hop = await firstHop(input, init);
    const signal = hop.init.signal ?? undefined;
    const paidByCaller = PAYMENT_HEADERS.some((name) => hop.headers.has(name));
    for (let challenges = 1; ; challenges++) {
      const [answered, answer] = await follow(hop, await send(hop));
      if (paidByCaller) return answer;
      hop = answered;
      const received = performance.now();
      const [challenge, response] = await readChallenge(answer);
      if (!challenge) return response;
      discard(response);

      const request = { ...details, ...challenge, url: hop.url, method: hop.method, requestBody: hop.body };
      const sign = () => signer.authorize({ ...request, ageMs: performance.now() - received, requestId, signal });
      let payment: Payment;
      try {
        payment = await sign();
      } catch (error) {
        if (challenges < MAX_CHALLENGES && (await worthAskingAgain(signer, error, waitUntil, signal))) continue;
        throw error;
      }
      return deliver(signer, hop, payment, sign);
    }
  };
}

async function worthAskingAgain(signer: Signer, error: unknown, waitUntil: number, signal?: AbortSignal) {
  if (error instanceof Denied) return error.code === "PA_QUOTE_EXPIRED";
  const timeoutMs = waitUntil - performance.now();
  if (!(error instanceof Pending && timeoutMs > 0)) return false;
  const { approvalId, requestId } = error;
  const state = await signer.waitForApproval(approvalId, { timeoutMs, signal }).catch((failure) => {
    throw failure instanceof SignerError ? Object.assign(failure, { requestId }) : failure;
  });
  if (state === "expired") {
    // Asking again could queue a new approval, and wait for that one too.
    const message = `Approval ${approvalId} ended before the payment was made.`;
    const denied = { code: "PA_APPROVAL_EXPIRED", tag: "approval.expired", message, retryAt: 0, transaction: "" };
    throw Object.assign(new Denied(denied), { requestId });
  }
  return state !== "pending";
}

/** From here on the seller may hold the signature, so whatever is returned or thrown carries the payment. */
async function deliver(
  signer: Signer,
  hop: Hop,
  payment: Payment,
  sign: () => Promise<Payment>,
): Promise<PaidResponse> {
  const sendPaid = () => send(hop, { [payment.headerName]: payment.headerValue });
  let response: Response;
  let settlement: Settlement | undefined;
  const lost = (cause: unknown) =>
    new PaymentUnconfirmed(`The answer of ${hop.url.origin} to the payment was lost`, payment, { cause, settlement });
  try {
    const answer = await sendPaid().catch(async (error) => {
      // A seller may act on a request before it settles, so only one that changes nothing is sent again unasked.
      if (hop.method !== "GET" && hop.method !== "HEAD") throw error;
      // Asking the signer again, rather than keeping the header, lets a freeze stop the second try.
      payment = await sign();
      return sendPaid();
    });
    [settlement, response] = await readSettlement(answer);
    if (settlement) {
      // The report frees nothing, so its failure must not cost the caller what was bought.
      const limits = { timeoutMs: REPORT_TIMEOUT_MS, signal: hop.init.signal ?? undefined };
      await signer.reportSettlement(payment.receipt.paymentId, settlement, limits).catch(() => {});
    }
    [, response] = await follow(hop, response);
  } catch (error) {
    throw error instanceof SignerError ? Object.assign(error, { payment }) : lost(error);
  }
  if (response.status === 402) {
    const said = settlement?.error ? `, saying ${JSON.stringify(settlement.error)}` : "";
    const why = `${hop.url.origin} answered the payment with another 402${said}`;
    throw new PaymentUnconfirmed(why, payment, { response, settlement });
  }
  // A body that breaks off is a lost answer too, and must not look like an error that is free to retry.
  return Object.assign(failingWith(lost, response), { payment, settlement });
}
