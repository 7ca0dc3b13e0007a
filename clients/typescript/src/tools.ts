// Pays for a tool of an MCP server, in that server's dialect. To the purchase, each call looks like an HTTP request.
// The dialects are those of the Python client's mcp/dialects.py.

import { checked } from "./fetch.js";
import { type Fetch, firstHop, PAYMENT_HEADERS } from "./hop.js";
import type { PaidResponse } from "./outcome.js";
import { type Buyer, type PayOptions, PurchaseRun } from "./purchase.js";
import { object } from "./x402.js";

type Fields = Record<string, unknown>;

/** The `params` of a `tools/call`. */
export interface ToolCall {
  name: string;
  arguments?: Fields;
  _meta?: Fields;
}

export interface PaidTool<Result> extends Pick<PaidResponse, "outcome" | "payment" | "settlement"> {
  result: Result;
}

const RECEIPTS = ["x402/payment-response", "x402.payment-response"];
const WRAPPERS = ["x402/error", "x402", "data", "error"];
const NAMED_KEY = /_meta\.(x402[./]payment) is required/;
// The MCP SDK's own codes for a closed connection and a timeout.
const NO_ANSWER = [-32000, -32001];

export async function payForTool<Result>(
  buyer: Buyer,
  url: string | URL,
  call: ToolCall,
  send: (call: ToolCall) => Promise<Result>,
  options: PayOptions,
): Promise<PaidTool<Result>> {
  let result: Result | undefined;
  // As the unpaid call showed it, since a refusal may not.
  let dialect = { key: "x402/payment", encoded: false };
  const asHttp: Fetch = async (_, init) => {
    const headers = new Headers(init?.headers);
    const payment = object(PAYMENT_HEADERS.map((name) => headers.get(name) ?? "").join(""));
    const written = payment && (dialect.encoded ? btoa(inAscii(JSON.stringify(payment))) : payment);
    try {
      result = await send(written ? { ...call, _meta: { ...call._meta, [dialect.key]: written } } : call);
    } catch (error) {
      const { code, message, data } = Object(error);
      const challenge = challengeIn([fields(data), inText(message)]);
      const words = String(message).includes("x402Version") ? {} : { message };
      if (payment ? challenge : challenge?.accepts)
        return answer(402, [fields(data), fields(challenge)], { ...words, ...challenge });
      if (!payment || !Number.isInteger(code) || NO_ANSWER.includes(code)) throw error;
      return answer(402, [fields(data)], { error: message, data });
    }
    const { isError, structuredContent, content, _meta } = fields(result);
    const meta = fields(_meta);
    // A result that is no error may well be about some other server's challenge.
    if (isError !== true) return answer(200, [meta]);
    const texts = Array.isArray(content) ? content.map((block) => block?.text) : [];
    const challenge = challengeIn([...Object.values(meta).map(fields), structuredContent, ...texts.map(inText)]);
    if (!payment) {
      if (!challenge?.accepts) return answer(400, []);
      const key = NAMED_KEY.exec(String(challenge.error))?.[1];
      dialect = { key: key ?? "x402/payment", encoded: Boolean(key) || "x402Version" in fields(meta["x402/error"]) };
    }
    return challenge ? answer(402, [meta, challenge], challenge) : answer(400, [meta]);
  };
  const body = canonical(JSON.parse(JSON.stringify(call.arguments ?? {})));
  const hop = { ...(await firstHop(asHttp, url, { method: "POST", body })), tool: call.name };
  try {
    const { outcome, payment, settlement } = await new PurchaseRun(buyer, hop, checked(options, "")).finish();
    return { result: result as Result, outcome, payment, settlement };
  } finally {
    hop.body?.release();
  }
}

function answer(status: number, holders: Fields[], body?: Fields): Response {
  const receipt = receiptIn(holders);
  const headers = new Headers(receipt && { "payment-response": btoa(inAscii(JSON.stringify(receipt))) });
  return new Response(body && JSON.stringify(body), { status, headers });
}

function receiptIn(holders: Fields[]): Fields | undefined {
  const found = holders.flatMap((holder) => RECEIPTS.map((key) => fields(holder[key])));
  return found.find((receipt) => Object.keys(receipt).length > 0);
}

function challengeIn(places: unknown[], depth = 3): Fields | undefined {
  for (const place of places) {
    if (typeof place !== "object" || !place) continue;
    const { x402_version, x402Version = x402_version, ...rest } = place as Fields;
    const inside = WRAPPERS.map((key) => rest[key]);
    const found = x402Version ? { x402Version, ...rest } : depth > 0 && challengeIn(inside, depth - 1);
    if (found) return found;
  }
  return undefined;
}

/** The JSON in a text. Some servers put words of their own around it. */
function inText(text: unknown): Fields | undefined {
  return typeof text === "string" ? object(text.slice(text.search(/\{\s*"/), text.lastIndexOf("}") + 1)) : undefined;
}

/** An object, also where it comes as JSON text or in base64. */
function fields(value: unknown): Fields {
  return Object(typeof value === "string" ? object(value) : value);
}

/** Cloudflare's library reads a payment's bytes as Latin-1. */
function inAscii(json: string): string {
  return json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** As Python writes it with sorted keys, so that either client continues the other's purchase. */
function canonical(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonical).join(", ")}]`;
  if (typeof value !== "object" || !value) return inAscii(JSON.stringify(value));
  const entries = Object.entries(value).sort(([one], [other]) => (one < other ? -1 : 1));
  return `{${entries.map(([key, each]) => `${canonical(key)}: ${canonical(each)}`).join(", ")}}`;
}
