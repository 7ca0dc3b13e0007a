// The little of x402 that the client reads itself: whether a 402 is a challenge, and the seller's settlement answer.

import type { Settlement } from "./payment.js";

const MAX_CHALLENGE_BYTES = 256 * 1024;

export type Challenge = { header: string } | { body: Uint8Array };

/** The response's challenge, if it has one. The response can still be read afterwards. */
export async function readChallenge(response: Response): Promise<Challenge | undefined> {
  if (response.status !== 402) return undefined;
  const header = response.headers.get("payment-required");
  if (header) return { header: Buffer.from(header, "latin1").toString() };
  const body = await peek(response);
  // A challenge past the limit is cut short and cannot be parsed. The signer refuses it, and says why.
  const isX402 = body.length > MAX_CHALLENGE_BYTES ? body.includes('"x402Version"') : "x402Version" in object(body);
  return isX402 ? { body } : undefined;
}

/** What the seller says became of a payment, if it says anything. */
export async function readSettlement(response: Response): Promise<Settlement | undefined> {
  const header = response.headers.get("payment-response") ?? response.headers.get("x-payment-response");
  const answer = object(Buffer.from(header ?? "", "base64"));
  if (typeof answer.success === "boolean") {
    return {
      success: answer.success,
      transaction: text(answer.transaction, 200),
      error: text(answer.errorReason, 500),
    };
  }
  if (response.status !== 402) return undefined;
  const challenge = response.headers.get("payment-required");
  const { error } = object(challenge ? Buffer.from(challenge, "base64") : await peek(response));
  return { success: false, transaction: "", error: text(error, 500) };
}

/** The body, or its start if it is past the limit for a challenge. */
async function peek(response: Response): Promise<Buffer> {
  const reader = response.clone().body?.getReader();
  const chunks: Uint8Array[] = [];
  for (let size = 0; reader && size <= MAX_CHALLENGE_BYTES; ) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  // Not awaited: a clone's cancellation ends only with that of the original.
  reader?.cancel().catch(() => {});
  return Buffer.concat(chunks).subarray(0, MAX_CHALLENGE_BYTES + 1);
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
