// Makes a seller's reason for refusing fit to show: short, plain text, and without a secret or a signature.

import { visible } from "./text.js";

const MAX_EXCERPT = 500;
const MAX_PART = 300;
const MAX_READ = 20_000;
const REASONS = ["errorReason", "error", "errorMessage", "message", "detail"];
// What every challenge and receipt has, whatever went wrong.
const ROUTINE = /^(x402.*|accepts|resource|extensions|success|transaction|network|payer|jsonrpc|id)$/;
const MARKUP = /<(script|style)\b.*?(<\/\1>|$)|<[^<>]*>/gis;

type Fields = Record<string, unknown>;

/** All that its documents and a body that is not JSON say beyond the routine. The same in the Python client. */
export function excerpt(documents: (Fields | undefined)[], body: string, censor: (text: string) => string): string {
  const said = new Map<string, string>();
  for (const [label, text] of [...documents, { error: plain(body) }].flatMap((fields) => parts(fields ?? {}))) {
    if (!said.has(text)) said.set(text, label);
  }
  let shown = "";
  for (const [text, label] of said) {
    if (shown.length >= MAX_EXCERPT) break;
    // Cut last, since half of a secret would not be recognised.
    const clean = censor((label + text).slice(0, MAX_READ)).replace(/\s+/g, " ");
    shown += (shown && "; ") + cut(clean.trim(), MAX_PART);
  }
  return visible(cut(shown, MAX_EXCERPT), MAX_EXCERPT);
}

function parts(fields: Fields): [string, string][] {
  return Object.entries(fields)
    .filter(([key, value]) => value && !ROUTINE.test(key))
    .sort(([one], [other]) => Number(REASONS.includes(other)) - Number(REASONS.includes(one)))
    .map(([key, value]): [string, string] => [REASONS.includes(key) ? "" : `${key}: `, asText(value)])
    .filter(([, text]) => text !== "" && text !== "{}" && text !== "[]");
}

function asText(value: unknown): string {
  try {
    return typeof value === "string" ? value : JSON.stringify(value);
  } catch {
    // It is nested too deeply.
    return "";
  }
}

function plain(body: string): string {
  if (body.includes("\0")) return "";
  return body.startsWith("<") ? body.replace(MARKUP, " ").trim() : body;
}

function cut(text: string, limit: number): string {
  return text.length <= limit ? text : `${text.slice(0, limit - 1)}…`;
}
