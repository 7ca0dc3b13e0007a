// The paying fetch: one call is one purchase.

import { InvalidRequest } from "./errors.js";
import { type Fetch, firstHop } from "./hop.js";
import { refuseUnknown } from "./options.js";
import type { PaidResponse } from "./outcome.js";
import { type Buyer, type PayOptions, PurchaseRun } from "./purchase.js";

export interface PayingRequestInit extends RequestInit {
  signerd?: PayOptions;
}

export type PayingFetch = (input: string | URL | Request, init?: PayingRequestInit) => Promise<PaidResponse>;

const OPTIONS = ["requestId", "maxAmount", "reason", "labels", "context", "waitForApproval"];

export function payingFetch(buyer: Buyer, fetch: Fetch, defaults: PayOptions = {}): PayingFetch {
  if (defaults.requestId !== undefined) {
    throw new InvalidRequest("A request id names one purchase: give it with that request, as `signerd.requestId`.");
  }
  checked(defaults, "");
  return async (input, { signerd: given = {}, ...init } = {}) => {
    checked(given, "signerd.");
    // An option that is there but undefined must not lift a default maximum.
    const options = { ...defaults, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value != null)) };
    const hop = await firstHop(fetch, input, init);
    try {
      return await new PurchaseRun(buyer, hop, options).finish();
    } finally {
      hop.body?.release();
    }
  };
}

export function checked(options: PayOptions, prefix: string): PayOptions {
  refuseUnknown(options, OPTIONS, prefix);
  if (!(Number(options.waitForApproval ?? 0) >= 0)) {
    throw new InvalidRequest("`waitForApproval` takes a number of milliseconds, or true.");
  }
  return options;
}
