// Everything that the client throws. Denied and Pending are the signer's decisions; the rest mean that there was none.

import type * as pb from "./gen/signerd/v1/signer.js";
import type { Outcome, Payment, Settlement } from "./payment.js";

export class SignerError extends Error {
  override readonly name = this.constructor.name;
  outcome: Outcome = "not_paid";
  /** The id to retry with, if the call had one. */
  requestId?: string;
  /** Set if a signature for this purchase had been sent to the seller before the error. */
  payment?: Payment;
  /** An excerpt of the seller's reason for refusing, which the message ends with. It is not to be trusted. */
  sellerSaid = "";

  quoteSeller(said: string): void {
    if (!said) return;
    const [before, message] = [this.message, `${this.message} The seller said: ${JSON.stringify(said)}`];
    // What Node prints of an uncaught error is its stack.
    Object.assign(this, { sellerSaid: said, message, stack: this.stack?.replace(before, () => message) });
  }
}

/** The policy refused, and nothing was signed. */
export class Denied extends SignerError {
  /** Such as "PA_OVER_BUDGET". */
  readonly code: string;
  /** The rule's own stable name, such as "payee.changed". */
  readonly tag: string;
  /** When the same request could pass, in Unix seconds, or 0 if waiting will not help. */
  readonly retryAt: number;
  /** For PA_ALREADY_PAID, the transaction that paid. */
  readonly transaction: string;
  /** If the route was not listed, those most like it that may be bought. */
  readonly nearest: pb.CatalogRoute[];

  constructor(denied: Omit<pb.Denied, "nearest"> & Partial<pb.Denied>) {
    super(`${denied.code}: ${denied.message}`);
    this.code = denied.code;
    this.tag = denied.tag;
    this.retryAt = denied.retryAt;
    this.transaction = denied.transaction;
    this.nearest = denied.nearest ?? [];
    if (denied.code === "PA_ALREADY_PAID") this.outcome = "refused";
  }

  /** Whether a metered payment only has to wait for its turn. Send the same request again at `retryAt`. */
  get walletBusy(): boolean {
    return isWalletBusy(this);
  }
}

export function isWalletBusy(denied?: { tag: string }): boolean {
  return denied?.tag === "allowance.busy" || denied?.tag === "allowance.unread";
}

/** A person must approve first. Wait for `approvalId`, then ask again with the same request id. */
export class Pending extends SignerError {
  readonly code: string;
  readonly approvalId: string;
  readonly holds: pb.Note[];
  readonly expiresAt: number;

  constructor(pending: pb.Pending) {
    super(`${pending.code}: ${pending.message} (approval ${pending.approvalId})`);
    this.code = pending.code;
    this.approvalId = pending.approvalId;
    this.holds = pending.holds;
    this.expiresAt = pending.expiresAt;
  }
}

interface Seen {
  cause?: unknown;
  response?: Response;
  settlement?: Settlement;
}

/** `payment` was sent, and the seller refused it or its answer was lost. The money may have moved. */
export class PaymentUnconfirmed extends SignerError {
  override outcome: Outcome = "unknown";
  override requestId: string;
  override payment: Payment;
  /** The seller's second 402, if there was one. */
  readonly response?: Response;
  readonly settlement?: Settlement;
  /** The transaction that the seller named, if it named one. */
  readonly transaction: string;

  constructor(why: string, payment: Payment, seen: Seen) {
    const id = JSON.stringify(payment.requestId);
    super(`${why}. The money may have moved: retry with the same request id, ${id}, never a new one.`, seen);
    this.requestId = payment.requestId;
    this.payment = payment;
    // Hidden from logs, since a seller may echo the payment in its headers.
    Object.defineProperty(this, "response", { value: seen.response, enumerable: false });
    this.settlement = seen.settlement;
    this.transaction = seen.settlement?.transaction ?? "";
  }
}

/** The seller has the money, and answered 402 all the same. */
export function finallyRefused(why: string, payment: Payment, seen: Seen): PaymentUnconfirmed {
  const message = `${why}. Retrying will not help, and a new request id would pay again.`;
  return Object.assign(new PaymentUnconfirmed(why, payment, seen), { outcome: "refused" as const, message });
}

/** The seller accepted a payment under this request id before, and does not serve it again. */
export class AlreadyDelivered extends PaymentUnconfirmed {
  override outcome: Outcome = "delivered";

  constructor(origin: string, payment: Payment, seen: Seen) {
    super("", payment, seen);
    this.message =
      `The purchase ${JSON.stringify(payment.requestId)} was already delivered, and ${origin} does not serve it again. ` +
      "Nothing more was paid. A new request id buys it again.";
  }
}

/** The seller's refusal suggests that the wallet holds too little. Trying again will not help until it is funded. */
export class WalletEmpty extends PaymentUnconfirmed {
  constructor(why: string, payment: Payment, seen: Seen) {
    super(why, payment, seen);
    const { payer, network } = payment.authorization;
    this.message =
      `${why}. Wallet ${payer} seems to hold less than ${payment.cost} ${payment.currency} on ${network}. ` +
      "Trying again will not help until its owner funds it. " +
      `After that, ask with the request id ${JSON.stringify(payment.requestId)}: a new one could pay twice.`;
  }
}

/** No endpoint gave an answer, so the outcome is unknown. Retry with the same request id, never a new one. */
export class Unavailable extends SignerError {}

/** The credential is past its rate of calls, or the message is over 1 MB. */
export class Throttled extends SignerError {}

/** The credential is unknown, revoked or expired. */
export class Unauthenticated extends SignerError {}

/** The credential does not allow this, or does not name this agent. */
export class PermissionDenied extends SignerError {}

/** An argument is malformed or past its limit. */
export class InvalidRequest extends SignerError {}

/** The agent has no such approval or payment. */
export class NotFound extends SignerError {}

/** The credential file is missing or is not one. */
export class CredentialError extends SignerError {}
