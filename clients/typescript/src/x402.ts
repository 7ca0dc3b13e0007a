// The little of x402 that the client reads itself: what a 402 asks for, and what a seller says of a payment.
// Whether an offer may be paid is for the signer alone.

import { peek } from "./body.js";
import type { Payment, Settlement } from "./payment.js";
import { excerpt } from "./refusal.js";
import { visible, withoutBlobs } from "./text.js";

// One byte past the signer's limit, so that it refuses a longer challenge and says why.
const CHALLENGE_CUT = 256 * 1024 + 1;
const JOB_CUT = 64 * 1024;
const REASON_MS = 2000;
const JOB_HEADERS = ["location", "content-location", "operation-location"];
const JOB_KEYS = ["poll_url", "pollUrl", "status_url", "statusUrl"];
const MAX_URL = 8192;
const MAX_WAIT_SECONDS = 3600;

type Received = { header: string } | { body: Uint8Array };

export class Challenge {
  readonly received: Received;
  readonly #arrived = performance.now();
  readonly #offers: (Record<string, unknown> | null)[];
  readonly offersSignIn: boolean;
  /** Those of its 402. */
  readonly headers: Headers;

  constructor(received: Received, headers: Headers) {
    const { accepts, extensions } = document(received) ?? {};
    this.received = received;
    this.headers = headers;
    this.#offers = Array.isArray(accepts) ? accepts : [];
    this.offersSignIn = "sign-in-with-x" in Object(extensions);
  }

  get ageMs(): number {
    return performance.now() - this.#arrived;
  }

  get hasOffers(): boolean {
    return this.#offers.length > 0;
  }

  /** Whether it has offers, and none of them for this amount. */
  quotesOtherThan(amount: string): boolean {
    return (
      this.hasOffers && !this.#offers.some((offer) => String(offer?.amount ?? offer?.maxAmountRequired) === amount)
    );
  }

  /** Why there is nothing to pay, if the seller says. */
  said(censor: (text: string) => string): string {
    return this.hasOffers ? "" : excerpt([document(this.received)], "", censor);
  }

  /** How long an offer allows the seller for its answer. */
  waitMs(index: number): number {
    return 1000 * Math.min(Math.floor(Number(this.#offers[index]?.maxTimeoutSeconds)) || 0, MAX_WAIT_SECONDS);
  }
}

/** x402's libraries refuse some payments with 412 in place of 402, and one that has settled is among them. */
export function asksAgain({ status, headers }: Response, payment?: Payment): boolean {
  return status === 402 || Boolean(status === 412 && payment && (payment.metered || headers.get("payment-required")));
}

/** The challenge in a 402 or in the refusal of a `payment`, if it has one, and the response to use from here on. */
export async function readChallenge(response: Response, payment?: Payment): Promise<[Challenge | undefined, Response]> {
  if (!asksAgain(response, payment)) return [undefined, response];
  const [found, unread] = await headerOrBody(response);
  return [isX402(found) ? new Challenge(found, response.headers) : undefined, unread];
}

/** x402's libraries answer what looks like a browser with a page, and older ones leave the challenge out. */
export async function isPageForPeople(response: Response): Promise<[boolean, Response]> {
  if (response.status !== 402 || !/^text\/html/i.test(header(response, "content-type"))) return [false, response];
  const [found, unread] = await headerOrBody(response);
  return ["body" in found && !isX402(found) && decode(found.body).includes("x402"), unread];
}

/** The WWW-Authenticate header of a 402 that asks for MPP. */
export function readMpp(response: Response): string | undefined {
  const value = response.status === 402 ? header(response, "www-authenticate") : "";
  return /(^|,)\s*payment(\s*(,|$)|\s+[^\s=])/i.test(value.replace(/"([^"\\]|\\.)*"?/g, '""')) ? value : undefined;
}

/** What the seller says became of a payment. */
export interface Claim {
  /** For the caller. */
  settlement: Settlement;
  /** For the signer and for messages: without what the seller repeats of the request's secrets. */
  discreet: Settlement;
  /** An excerpt of a 402's reason. */
  said: string;
}

/** The seller's claim, if it makes one, and the response to use from here on. */
export async function readClaim(
  response: Response,
  payment: Payment,
  withoutSecrets: (text: string) => string,
): Promise<[Claim | undefined, Response]> {
  const claim = object(header(response, "payment-response") || header(response, "x-payment-response"));
  const isRefusal = asksAgain(response, payment);
  if (!claim && !isRefusal) return [undefined, response];
  let [error, said] = [claim?.errorReason, ""];
  if (isRefusal) {
    const asked = object(header(response, "payment-required"));
    // Beside a challenge in a header, the body only gives a reason.
    const [body, unread] = await peek(response, CHALLENGE_CUT, asked && REASON_MS);
    const fields = document({ body });
    const documents = [claim, { error: header(response, "payment-error") }, asked, fields];
    said = excerpt(documents, fields ? "" : decode(body), withoutSecrets);
    [error, response] = [error || asked?.error || fields?.error, unread];
  }
  const success = claim?.success === true;
  const pending = !success && error === "settlement_pending";
  const stated = success && typeof claim.amount !== "object" ? String(claim.amount) : "";
  const charged = /^[0-9]{1,78}$/.test(stated) && { amount: String(BigInt(stated)) };
  // A text is cut last, since half of a secret would not be recognised.
  const written = (clean: (text: string) => string) => {
    const shown = (text: unknown, limit: number) =>
      text && typeof text === "string" ? visible(clean(text), limit) : "";
    return { success, transaction: shown(claim?.transaction, 200), error: shown(error, 500), pending, ...charged };
  };
  return [{ settlement: written(withoutBlobs), discreet: written(withoutSecrets), said }, response];
}

/** The URLs on its own origin that a 202 names for polling, and the response to use from here on. */
export async function readPollUrls(response: Response, from: URL): Promise<[string[], Response]> {
  const named: unknown[] = JOB_HEADERS.map((name) => header(response, name));
  if (/^application\/([\w.-]+\+)?json\s*(;|$)/i.test(header(response, "content-type"))) {
    const [body, unread] = await peek(response, JOB_CUT);
    const fields = document({ body });
    named.push(...JOB_KEYS.map((key) => fields?.[key]));
    response = unread;
  }
  const urls = named.flatMap((text) =>
    typeof text === "string" && text && URL.canParse(text, from.href) ? [new URL(text, from)] : [],
  );
  const own = urls.filter((url) => url.origin === from.origin).map((url) => Object.assign(url, { hash: "" }).href);
  return [[...new Set(own)].filter((url) => url.length <= MAX_URL), response];
}

function document(received: Received): Record<string, unknown> | undefined {
  if ("header" in received) return object(received.header);
  const fields = object(decode(received.body));
  // FastAPI wraps a challenge that is raised as an HTTPException.
  const isWrapped = fields && !("x402Version" in fields) && "x402Version" in Object(fields.detail);
  return isWrapped ? Object(fields.detail) : fields;
}

async function headerOrBody(response: Response): Promise<[Received, Response]> {
  const value = header(response, "payment-required");
  if (value) return [{ header: value }, response];
  const [body, unread] = await peek(response, CHALLENGE_CUT);
  return [{ body }, unread];
}

/** What looks like x402 but is cut short or malformed counts, so that it gets the signer's explanation. */
function isX402(found: Received): boolean {
  if ("body" in found) {
    const body = decode(found.body);
    return body.startsWith("{") && body.includes('"x402Version"');
  }
  const fields = object(found.header);
  return fields ? "x402Version" in fields : /^(\{|ey)/.test(found.header);
}

/** Headers arrive as Latin-1, and servers write UTF-8. */
function header(response: Response, name: string): string {
  return decode(Buffer.from(response.headers.get(name) ?? "", "latin1"));
}

function decode(bytes: Uint8Array): string {
  return new TextDecoder().decode(bytes).trim();
}

/** The JSON object in a text, bare or in base64, unless it is empty. */
export function object(text: string): Record<string, unknown> | undefined {
  try {
    const found = JSON.parse(text.startsWith("{") ? text : decode(Buffer.from(text, "base64")));
    return Object.getPrototypeOf(found) === Object.prototype && Object.keys(found).length > 0 ? found : undefined;
  } catch {
    return undefined;
  }
}
