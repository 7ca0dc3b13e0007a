// Sends a request and follows its redirects by hand, because `fetch` hides which request was answered in the end.

import { discard } from "./body.js";
import { dispatching, withLimitNamed } from "./node-fetch.js";
import { keepBody, type RequestBody } from "./request-body.js";

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

/** One request of a chain of redirects. It can be sent any number of times. */
export interface Hop {
  url: URL;
  method: string;
  headers: Headers;
  body?: RequestBody;
  /** The name of the MCP tool, if it stands for a call of one. */
  tool?: string;
  /** What sends it. */
  fetch: Fetch;
  /** The caller's other options, with its `redirect` and `signal`. */
  init: RequestInit;
}

const MAX_REDIRECTS = 20;
const REDIRECTS = [301, 302, 303, 307, 308];
const BODY_HEADERS = ["content-encoding", "content-language", "content-length", "content-location", "content-type"];
export const PAYMENT_HEADERS = ["payment-signature", "x-payment"];
export const SIGN_IN_HEADER = "sign-in-with-x";
const ORIGIN_HEADERS = ["authorization", "proxy-authorization", "cookie", "host", SIGN_IN_HEADER, ...PAYMENT_HEADERS];

export async function firstHop(fetch: Fetch, input: string | URL | Request, init: RequestInit): Promise<Hop> {
  const request = new Request(input, init);
  // A Request's own signal stops following the caller's once the Request is collected.
  const signal = init.signal ?? (input instanceof Request ? input.signal : undefined);
  return {
    fetch,
    url: Object.assign(new URL(request.url), { hash: "" }),
    method: request.method,
    headers: request.headers,
    body: request.body
      ? await keepBody(request.body, request.headers.get("content-type") ?? "", signal ?? undefined)
      : undefined,
    init: { ...init, redirect: request.redirect, signal },
  };
}

/** `extra` headers go with this one request, and follow no redirect. `waitMs` can only make it wait longer. */
export async function send({ fetch, ...hop }: Hop, extra: Record<string, string> = {}, waitMs = 0): Promise<Response> {
  const headers = new Headers(hop.headers);
  for (const [name, value] of Object.entries(extra)) headers.set(name, value);
  const body = hop.body?.open();
  if (body instanceof ReadableStream) headers.set("content-length", String(hop.body?.size));
  const init = { ...dispatching(fetch, waitMs), ...hop.init };
  try {
    return await fetch(hop.url, { ...init, method: hop.method, headers, body, duplex: "half", redirect: "manual" });
  } catch (error) {
    throw withLimitNamed(error, hop.url);
  }
}

/** Follows the redirects that begin with `response`, the answer to `hop`, as `fetch` would. */
export async function follow(hop: Hop, response: Response): Promise<[Hop, Response]> {
  for (let count = 0; ; count++) {
    const location = response.headers.get("location");
    if (!REDIRECTS.includes(response.status) || location === null || hop.init.redirect === "manual") {
      return [hop, count > 0 ? Object.defineProperty(response, "redirected", { value: true }) : response];
    }
    discard(response);
    if (hop.init.redirect === "error") throw new TypeError(`${hop.url.origin} redirected, and \`redirect\` is "error"`);
    if (count === MAX_REDIRECTS)
      throw new TypeError(`More than ${MAX_REDIRECTS} redirects, the last by ${hop.url.origin}`);
    // Headers arrive as Latin-1, and servers write UTF-8.
    hop = redirected(hop, response.status, new URL(Buffer.from(location, "latin1").toString(), hop.url));
    response = await send(hop);
  }
}

function redirected(hop: Hop, status: number, url: URL): Hop {
  if (url.protocol !== "https:" && url.protocol !== "http:") {
    throw new TypeError(`${hop.url.origin} redirected to a URL that is not HTTP`);
  }
  url.hash = "";
  const next = { ...hop, url, headers: new Headers(hop.headers) };
  if (url.origin !== hop.url.origin) for (const name of ORIGIN_HEADERS) next.headers.delete(name);
  if (status === 303 ? hop.method !== "HEAD" : status < 303 && hop.method === "POST") {
    for (const name of BODY_HEADERS) next.headers.delete(name);
    return { ...next, method: "GET", body: undefined };
  }
  return next;
}
