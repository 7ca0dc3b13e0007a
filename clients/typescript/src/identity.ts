// What tells one caller's request from another's. The Python client computes the same, so each finds the other's purchases.

import { createHash } from "node:crypto";
import type { Hop } from "./hop.js";

const IDENTIFYING =
  /^authorization$|(^|[-_])((api)?key|token|auth|secret|session|user|tenant|account|customer|organization|project)([-_]id)?$|(^|[-_])(client|org)[-_]id$/;
// These are not the caller's, or change between its tries.
const PASSING = /^(proxy-|sec-|signerd-|x-amz-security-token$)|csrf|xsrf|idempoten/;
// Any other header may hold a secret, whatever it is called.
const ORDINARY = /^((accept|content|sec)(-.*)?|host|user-agent|connection|transfer-encoding|cache-control|cookie)$/;
const MAX_COOKIES = 64;

/** A hash of the headers, other than cookies, by which the caller identifies itself to the seller. */
export function identityOf(headers: Headers): string {
  // Headers gives its names in lower case and sorted, and its values trimmed and joined.
  const chosen = [...headers].filter(([name]) => IDENTIFYING.test(name) && !PASSING.test(name));
  return sha256(chosen.map(([name, value]) => `${name}:${value}\n`).join(""));
}

/** A hash of each of the request's cookies, but those that the 402 sets again, which a retry will have changed. */
export function cookiesOf(request: Headers, challenge: Headers): string[] {
  const nameOf = (cookie: string) => cookie.split("=")[0]?.trim();
  const renewed = challenge.getSetCookie().map(nameOf);
  const cookies = (request.get("cookie") ?? "").split(";").map((cookie) => cookie.trim());
  const lasting = cookies.filter((cookie) => cookie && !renewed.includes(nameOf(cookie)));
  return [...new Set(lasting.map(sha256))].sort().slice(0, MAX_COOKIES);
}

/** The values of its headers and cookies, without a scheme such as "Bearer". A short one needs a name that says so. */
export function secretsOf(headers: Headers): string[] {
  const cookies = (headers.get("cookie") ?? "").split(";");
  return [
    ...[...headers].flatMap(([name, values]) =>
      values
        .split(", ")
        .map((value) => value.slice(value.indexOf(" ") + 1))
        .filter((value) => IDENTIFYING.test(name) || (value.length >= 8 && !ORDINARY.test(name))),
    ),
    ...cookies.map((cookie) => cookie.slice(cookie.indexOf("=") + 1).trim()),
  ];
}

/** The request id that an Idempotency-Key header stands for. */
export function idempotentId(hop: Hop): string | undefined {
  const key = hop.headers.get("idempotency-key");
  if (!key) return undefined;
  return `idem-${sha256([key, hop.method.toUpperCase(), hop.url.href, hop.body?.hash ?? ""].join("\n"))}`;
}

/** A header's value holds its bytes as Latin-1. */
function sha256(text: string): string {
  return createHash("sha256").update(text, "latin1").digest("hex");
}
