// A signed payment, and what the seller says became of it.

import type * as pb from "./gen/signerd/v1/signer.js";

/** Send `headerName: headerValue` to the origin that asked for it. Whoever holds it can spend it. */
export interface Payment extends Omit<pb.Signed, "eip3009" | "upto" | "receipt"> {
  requestId: string;
  authorization: pb.TransferAuthorization;
  receipt: pb.Receipt;
}

/** The seller's claim. Only the chain proves it. */
export interface Settlement {
  success: boolean;
  transaction: string;
  error: string;
  /** `transaction` was broadcast, and is not confirmed yet. */
  pending?: boolean;
  /** For a metered payment, what it says that it charged, in base units. */
  amount?: string;
}

/** Not after a receipt for zero, which leaves the whole payment for the seller to collect. */
export function wasCollected(claim: Settlement | undefined): boolean {
  return Boolean(claim?.success) && claim?.amount !== "0";
}

/** The seller's `amount` in the policy's currency, as the signer has it: at the ceiling's rate, rounded up. */
export function sellerCost({ metered, cost, authorization }: Payment, claim?: Settlement): string | undefined {
  if (!metered || !claim?.amount) return undefined;
  const [whole, fraction = ""] = cost.split(".");
  const [ceiling, units] = [BigInt(whole + fraction.padEnd(6, "0")), BigInt(authorization.value) || 1n];
  const millionths = String((BigInt(claim.amount) * ceiling + units - 1n) / units).padStart(7, "0");
  return `${millionths.slice(0, -6)}.${millionths.slice(-6).replace(/0{1,4}$/, "")}`;
}

// Money for gas is the facilitator's, and more in the agent's wallet would not help.
const NO_FUNDS = /(insufficient|not.enough).{0,12}(funds|balance)|exceeds.balance|balance.{0,4}too.low/i;
const NOT_THE_WALLETS = /facilitator|relayer|(?<![a-z])(gas|fee)/i;

/** Whether its error suggests that the wallet holds too little. */
export function lacksFunds(claim: Settlement | undefined): boolean {
  return claim !== undefined && !claim.success && NO_FUNDS.test(claim.error) && !NOT_THE_WALLETS.test(claim.error);
}

/**
 * How a purchase ended.
 * - delivered: the seller took the payment and answered. Asking again is a new purchase.
 * - refused: the seller has the payment, and its no is final. Asking again will not help.
 * - not_paid: this call sent no payment.
 * - unknown: the money may have moved, or still may. Retry only with the same request id.
 */
export type Outcome = "delivered" | "refused" | "not_paid" | "unknown";

/** A node's error shows the two halves of a signature apart. */
export function signatureHalves(payment: Payment): string[] {
  return [...payment.paymentJson.matchAll(/0x([0-9a-f]{64})([0-9a-f]{64})/g)].flatMap((found) => found.slice(1));
}

/** What can be spent is not enumerable, so logging a payment, or an error that carries one, does not leak it. */
export function hideSecrets(payment: Payment): Payment {
  const hidden = { enumerable: false };
  return Object.defineProperties(payment, { signature: hidden, headerValue: hidden, paymentJson: hidden });
}
