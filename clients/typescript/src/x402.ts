// The little of x402 that the client reads itself: whether a 402 is a challenge, and the seller's settlement answer.

import { peek } from "./body.js";
import type { Settlement } from "./payment.js";

// One byte past the signer's limit, so that it refuses a longer challenge and says why.
const CHALLENGE_CUT = 256 * 1024 + 1;

export type Challenge = { header: string } | { body: Uint8Array };

/** The challenge in a 402, if it has one, and the response to use from here on. */
export async function readChallenge(response: Response): Promise<[Challenge | undefined, Response]> {
  if (response.status !== 402) return [undefined, response];
  const [found, unread] = await headerOrBody(response);
  return [isX402(found) ? found : undefined, unread];
}

/** What the seller says became of a payment, if it says anything, and the response to use from here on. */
export async function readSettlement(response: Response): Promise<[Settlement | undefined, Response]> {
  const claim = object(header(response, "payment-response") || header(response, "x-payment-response"));
  const settlement = {
    success: claim?.success === true,
    transaction: inert(claim?.transaction, 200),
    error: inert(claim?.errorReason, 500),
  };
  if (response.status !== 402) return [claim && settlement, response];
  const [found, unread] = await headerOrBody(response);
  settlement.error ||= inert(object("header" in found ? found.header : decode(found.body))?.error, 500);
  return [settlement, unread];
}

async function headerOrBody(response: Response): Promise<[Challenge, Response]> {
  const value = header(response, "payment-required");
  if (value) return [{ header: value }, response];
  const [body, unread] = await peek(response, CHALLENGE_CUT);
  return [{ body }, unread];
}

/** What looks like x402 but is cut short or malformed counts, so that it gets the signer's explanation. */
function isX402(found: Challenge): boolean {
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
function object(text: string): Record<string, unknown> | undefined {
  try {
    const found = JSON.parse(text.startsWith("{") ? text : decode(Buffer.from(text, "base64")));
    return Object.getPrototypeOf(found) === Object.prototype && Object.keys(found).length > 0 ? found : undefined;
  } catch {
    return undefined;
  }
}

/** A seller's text, with nothing in it that a terminal or a log would obey. */
function inert(value: unknown, limit: number): string {
  return typeof value === "string" ? value.slice(0, limit).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, "\ufffd") : "";
}
