// Lifts two limits of Node's fetch that sellers exceed: the size of an answer's headers, and the time to wait for it.
// It takes both only from its dispatcher.

import { maxHeaderSize } from "node:http";
import { isDeepStrictEqual } from "node:util";

type Dispatcher = NonNullable<RequestInit["dispatcher"]>;

// Signed offers make a challenge larger than Node's 16 KB. The signer reads up to 256 KB.
const MAX_HEADERS = Math.max(maxHeaderSize, 300_000);
const USUAL_WAIT_MS = 300_000;
// Every version of undici can use the dispatcher under this key. From version 8 on, it only wraps the one in use.
const ANY_FETCHS = Symbol.for("undici.globalDispatcher.1");
const NODES_OWN =
  Number.parseInt(process.versions.undici ?? "", 10) >= 8 ? Symbol.for("undici.globalDispatcher.2") : ANY_FETCHS;

const roomy = new WeakMap<Dispatcher, Dispatcher>();

/** Whatever the global `fetch` is when it is called. */
export const globalFetch: typeof fetch = (input, init) => fetch(input, init);

/**
 * A fetch of the caller's own may choose a dispatcher, so it is given one only for a long wait.
 * Where Node's insides are not as expected, its limits stay, and `withLimitNamed` explains.
 */
export function dispatching(sender: unknown, waitMs: number): RequestInit {
  // The global may have been replaced, too.
  const isNodes = /internal\/deps\/undici|lazyUndici/.test(String(sender === globalFetch ? fetch : sender));
  const global: Dispatcher | undefined = Reflect.get(globalThis, isNodes ? NODES_OWN : ANY_FETCHS);
  if (!global) return {};
  const usual = isNodes ? withRoom(global) : global;
  if (waitMs <= USUAL_WAIT_MS) return usual === global ? {} : { dispatcher: usual };
  const dispatch: Dispatcher["dispatch"] = (options, handler) =>
    usual.dispatch({ ...options, headersTimeout: waitMs, bodyTimeout: waitMs }, handler);
  return { dispatcher: { dispatch } as Dispatcher };
}

/** Only Node's own stock dispatcher is replaced. One that the program has set up may lead to a proxy or trust a CA. */
function withRoom(global: Dispatcher): Dispatcher {
  if (Object.hasOwn(global, "dispatch")) return global;
  if (!roomy.has(global)) roomy.set(global, roomierTwin(global) ?? global);
  return roomy.get(global) ?? global;
}

function roomierTwin(dispatcher: Dispatcher): Dispatcher | undefined {
  const Agent = dispatcher.constructor as new (options?: object) => Dispatcher;
  try {
    const isStock = Agent.name === "Agent" && isSetUpAlike(dispatcher, new Agent());
    return isStock ? new Agent({ maxHeaderSize: MAX_HEADERS }) : undefined;
  } catch {
    // It is another class of that name.
    return undefined;
  }
}

function isSetUpAlike(one: Dispatcher, other: Dispatcher): boolean {
  const settings = Object.getOwnPropertySymbols(one).filter((key) => /^(options|factory)$/.test(key.description ?? ""));
  const same = (key: PropertyKey) => isDeepStrictEqual(Reflect.get(one, key), Reflect.get(other, key));
  return settings.length > 0 && settings.every(same);
}

// The second is node:http's, which node-fetch and others pass on.
const OVERFLOWS = ["UND_ERR_HEADERS_OVERFLOW", "HPE_HEADER_OVERFLOW"];

/** Node says only "fetch failed". */
export function withLimitNamed(error: unknown, url: URL): unknown {
  if (![error, Object(error).cause].some((each) => OVERFLOWS.includes(Object(each).code))) return error;
  const limit = `Node's usual limit is ${maxHeaderSize} bytes, which --max-http-header-size=300000 raises`;
  return new TypeError(`${url.origin} sent more headers than this fetch accepts. ${limit}.`, { cause: error });
}
