// The little of x402 that the client reads itself: whether a 402 is a challenge, and the seller's settlement answer.

import { peek } from "./body.js";
import type { Settlement } from "./payment.js";

const MAX_CHALLENGE_BYTES = 256 * 1024;

export type Challenge = { header: string } | { body: Uint8Array };

/** The challenge in a 402, if it has one, and the response to use from here on. */
export async function readChallenge(response: Response): Promise<[Challenge | undefined, Response]> {
  if (response.status !== 402) return [undefined, response];
  const header = response.headers.get("payment-required");
  if (header) return [{ header: Buffer.from(header, "latin1").toString() }, response];
  const [body, unread] = await peek(response, MAX_CHALLENGE_BYTES + 1);
  // A challenge past the limit is cut short and cannot be parsed. The signer refuses it, and says why.
  const isX402 = body.length > MAX_CHALLENGE_BYTES ? body.includes('"x402Version"') : "x402Version" in object(body);
  return [isX402 ? { body } : undefined, unread];
}

/** What the seller says became of a payment, if it says anything. */
export function readSettlement(response: Response, challenge?: Challenge): Settlement | undefined {
  const header = response.headers.get("payment-response") ?? response.headers.get("x-payment-response");
  const answer = object(Buffer.from(header ?? "", "base64"));
  if (typeof answer.success === "boolean") {
    return {
      success: answer.success,
      transaction: text(answer.transaction, 200),
      error: text(answer.errorReason, 500),
    };
  }
  if (!challenge) return undefined;
  const { error } = object("header" in challenge ? Buffer.from(challenge.header, "base64") : challenge.body);
  return { success: false, transaction: "", error: text(error, 500) };
}

function object(json: Uint8Array): Record<string, unknown> {
  try {
    return Object(JSON.parse(new TextDecoder().decode(json)));
  } catch {
    return {};
  }
}

function text(value: unknown, limit: number): string {
  return typeof value === "string" ? value.slice(0, limit) : "";
}
