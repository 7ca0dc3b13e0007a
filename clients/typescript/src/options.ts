// What callers give to the signer's calls, checked and written as the proto's fields.

import { createHash } from "node:crypto";
import { InvalidRequest } from "./errors.js";
import type * as pb from "./gen/signerd/v1/signer.js";

export interface CallOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
}

/** What is bought. Give the 402's `header` and `body`, or plain `terms`. */
export interface Purchase {
  /** Names this purchase for good: one id is paid at most once. */
  requestId: string;
  /** The URL that answered 402, after redirects. */
  url: string | URL;
  /** The 402's PAYMENT-REQUIRED header, if it had one. */
  header?: string | null;
  /** The 402's body. */
  body?: Uint8Array | string;
  /** The 402's WWW-Authenticate header, so that a method which is not x402 is refused by name. */
  wwwAuthenticate?: string | null;
  /** How long ago the 402 arrived. */
  ageMs?: number;
  terms?: pb.Terms;
  /** The request's method, GET if left out. */
  method?: string;
  /** The request's body. Only its hash goes to the signer. */
  requestBody?: Uint8Array | string;
  /** In place of `requestBody`: its SHA-256 in hex. */
  bodyHash?: string;
  /** For a paid MCP tool, its name. */
  tool?: string;
  /** The seller refused this request id's payment and quoted another amount. It is signed under the same nonce. */
  requote?: boolean;
  /** The caller's own maximum in the policy's currency, such as "0.05". */
  maxAmount?: string | number;
}

export interface AuthorizeOptions extends Purchase, CallOptions {
  /** For whoever approves or audits. */
  reason?: string;
  /** For statements. */
  labels?: Record<string, string>;
  /** What the agent read before it chose to pay, for reviewers. */
  context?: string;
}

/** What the paying fetch asks for. With no id, the signer finds the purchase or starts one. */
export type Order = Omit<AuthorizeOptions, "requestId"> & { requestId?: string; requestBytes?: number };

export interface InspectOptions extends Partial<Purchase>, CallOptions {
  /** Instead of a challenge: the value of a payment header, signed by anyone. */
  paymentHeader?: string;
}

/** A customer signs in only for a route that it has paid for, which `method` and `tool` are part of. */
export interface SignInOptions extends Pick<Purchase, "url" | "header" | "body" | "method" | "tool">, CallOptions {}

export interface CatalogOptions extends CallOptions {
  /** A few words to look for in names, paths, descriptions and inputs. */
  search?: string;
  /** Only the payee of this name. */
  payee?: string;
  /** The `nextPageToken` of the page before, with the same search. */
  pageToken?: string;
}

export interface PageOptions extends CallOptions {
  pageSize?: number;
  pageToken?: string;
}

export interface FreezeOptions extends CallOptions {
  reason?: string;
  /** Whoever is in this team, now or later. Needs a guard credential. */
  team?: string;
  /** A payee's name, origin or address, for all agents. Needs a guard credential. */
  payee?: string;
}

/** A misspelt limit must not mean no limit. */
export function refuseUnknown(options: object, known: readonly string[], prefix = ""): void {
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown) throw new InvalidRequest(`\`${prefix}${unknown}\` is not an option. These are: ${known.join(", ")}.`);
}

/** An empty environment variable must not lift a limit. */
export function decimal(name: string, value: string | number | undefined): string | undefined {
  if (String(value).trim() === "") throw new InvalidRequest(`\`${name}\` is empty. Give a decimal such as "0.05".`);
  return value?.toString();
}

/** Any object would be sent as "[object Object]": one id for all purchases, or a context that no reviewer can read. */
export function requireStrings(values: object, prefix = ""): void {
  for (const [name, value] of Object.entries(values)) {
    if (typeof (value ?? "") !== "string") throw new InvalidRequest(`\`${prefix}${name}\` must be a string.`);
  }
}

export function challengeFields({ header, body, wwwAuthenticate }: Partial<Purchase>): Partial<pb.Challenge> {
  return { ...(header ? { header } : { body: Buffer.from(body ?? "") }), wwwAuthenticate: wwwAuthenticate ?? "" };
}

/** The fields that Authorize and Inspect share. The challenge keeps ageing until the result is called. */
export function purchaseFields(options: InspectOptions & Pick<Order, "requestBytes">) {
  const { requestId, url, method, terms, paymentHeader, requestBody, tool, requote, ageMs = 0 } = options;
  const hasChallenge = Boolean(options.header || options.wwwAuthenticate) || options.body !== undefined;
  if ([hasChallenge, terms, paymentHeader].filter(Boolean).length !== 1) {
    throw new InvalidRequest("Give either the 402's `header` and `body`, or plain `terms`.");
  }
  const maxAmount = decimal("maxAmount", options.maxAmount);
  const received = performance.now() - Math.max(0, ageMs);
  const challenge = { ...challengeFields(options), requestBytes: options.requestBytes };
  const bodyHash = requestBody?.length ? createHash("sha256").update(requestBody).digest("hex") : options.bodyHash;
  return () => ({
    requestId,
    url: url?.toString(),
    method,
    bodyHash,
    tool,
    requote,
    maxAmount,
    terms,
    paymentHeader,
    challenge: hasChallenge ? { ...challenge, ageMs: Math.round(performance.now() - received) } : undefined,
  });
}
