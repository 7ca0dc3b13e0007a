// A signed payment, and what the seller says became of it.

import type * as pb from "./gen/signerd/v1/signer.js";

/** Send `headerName: headerValue` to the origin that asked for it. Whoever holds it can spend it. */
export interface Payment extends Omit<pb.Signed, "eip3009" | "receipt"> {
  requestId: string;
  authorization: pb.TransferAuthorization;
  receipt: pb.Receipt;
}

/** The seller's claim. Only the chain proves it. */
export interface Settlement {
  success: boolean;
  transaction: string;
  error: string;
}

/** What can be spent is not enumerable, so logging a payment, or an error that carries one, does not leak it. */
export function hideSecrets(payment: Payment): Payment {
  const hidden = { enumerable: false };
  return Object.defineProperties(payment, { signature: hidden, headerValue: hidden, paymentJson: hidden });
}
