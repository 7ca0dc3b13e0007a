// Runs one function for each line of JSON on standard input. See ../node_process.py.

import { createInterface } from "node:readline";

const { AlreadyDelivered, Pending, Signer, SignerError, WalletEmpty } = await import(process.argv[2]);
const say = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);
// Standard output is the test's, whatever the libraries log.
console.log = console.info = console.error;

const signers = new Map();
function signerOf(credential, client = credential) {
  if (!signers.has(client)) signers.set(client, Signer.fromFile(credential));
  return signers.get(client);
}

async function close({ credential, client }) {
  signerOf(credential, client).close();
  return signers.delete(client);
}

/** As the libraries that give `fetch` a cookie jar do it. */
function withCookies(jar = new Map()) {
  return async (url, init) => {
    const headers = new Headers(init.headers);
    if (jar.has(url.href)) headers.set("cookie", jar.get(url.href));
    const response = await fetch(url, { ...init, headers });
    for (const cookie of response.headers.getSetCookie()) jar.set(url.href, cookie.split(";")[0]);
    return response;
  };
}

/** A worker that is restarted is given the same task again. */
const tasks = new Map();
async function workerOf(signer) {
  if (!tasks.has(signer)) tasks.set(signer, await signer.openTask({ budget: "50", taskId: "table" }));
  return tasks.get(signer);
}

const WAYS = {
  fetch: (signer, url, init, signerd) => signer.fetch(url, { ...init, signerd }),
  wrapFetch: (signer, url, init, { requestId, ...defaults }) =>
    signer.wrapFetch(withCookies(), defaults)(new Request(url, init), { signal: init.signal, signerd: { requestId } }),
  task: async (signer, url, init, signerd) => (await workerOf(signer)).fetch(url, { ...init, signerd }),
};

/** What a caller can tell of a response or an error, in the words of tests/sellers/check.py. */
function shown(ending) {
  return {
    outcome: ending.outcome,
    code: ending.code ?? null,
    tag: (ending.denied ?? ending).tag,
    held: ending instanceof Pending,
    said: ending.sellerSaid,
    approval_id: ending.approvalId,
    already: ending instanceof AlreadyDelivered,
    unfunded: ending instanceof WalletEmpty,
    transaction: ending.settlement?.transaction ?? null,
    pending: ending.settlement?.pending ?? null,
    seller_cost: ending.sellerCost ?? "",
    unsupported: ending.denied?.code === "PA_SCHEME_NOT_SUPPORTED",
    warnings: ending.payment?.warnings.map((note) => note.tag) ?? [],
    status: ending.status ?? null,
    no_retry: ending.headers?.get("x-should-retry") === "false",
  };
}

/** A signal that aborts as a time limit does, once the URL answers. */
function leaving(url) {
  const limit = new AbortController();
  fetch(url).then(() => limit.abort(new DOMException("The time is up", "TimeoutError")));
  return limit.signal;
}

async function buy({ credential, client, way = "fetch", url, method, headers, body, request_id, max_amount, leave_when }) {
  const init = { method, headers, body: body || undefined, signal: leave_when ? leaving(leave_when) : undefined };
  const options = { requestId: request_id || undefined, maxAmount: max_amount || undefined };
  try {
    const response = await WAYS[way](signerOf(credential, client), url, init, options);
    const chunks = [];
    for await (const chunk of response.body ?? []) if (chunks.push(chunk) === 1) say("first part");
    const said = response.headers.get("signerd-outcome");
    if (response.payment && said !== response.outcome) throw new Error(`The header says ${said}`);
    return { ...shown(response), text: Buffer.concat(chunks).toString() };
  } catch (error) {
    if (!(error instanceof SignerError)) throw error;
    return { ...shown(error), text: null, message: error.message };
  }
}

/** One call of OpenAI's SDK, with its usual two retries. */
async function chat({ credential, url, model, stream }) {
  const { OpenAI } = await import("openai");
  const client = new OpenAI({ apiKey: "none", baseURL: `${url}/v1`, fetch: signerOf(credential).fetch });
  try {
    const answer = await client.chat.completions.create({ model, stream, messages: [{ role: "user", content: "Hi" }] });
    if (!stream) return { text: answer.choices[0].message.content };
    let text = "";
    for await (const chunk of answer) text += chunk.choices[0].delta.content;
    return { text };
  } catch (error) {
    return { outcome: error.headers?.get("signerd-outcome") ?? error.cause?.outcome, status: error.status ?? null };
  }
}

/** One call of a paid tool, with the official MCP client. */
async function tool({ credential, url, call }) {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const client = new Client({ name: "driver", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  try {
    const paid = await signerOf(credential).callTool(url, call, (call) => client.callTool(call), { maxAmount: "1" });
    return { ...shown(paid), text: paid.result.content[0].text };
  } catch (error) {
    if (!(error instanceof SignerError)) throw error;
    return shown(error);
  } finally {
    await client.close();
  }
}

/** Those of the code points that the client does not let through in a seller's words. */
async function hidden({ points }) {
  const { visible } = await import(new URL("text.js", process.argv[2]));
  return points.filter((point) => visible(String.fromCodePoint(point), 2) !== String.fromCodePoint(point));
}

/** Pays for each id at once, with no seller, and returns the errors. */
async function pay({ credential, url, header, ids, timeout }) {
  const [signer, signal] = [signerOf(credential), AbortSignal.timeout(timeout * 1000)];
  const one = (requestId) => signer.authorize({ url: `${url}/${requestId}`, header, requestId, signal });
  return (await Promise.allSettled(ids.map(one))).flatMap(({ reason }) => (reason ? [String(reason)] : []));
}

const freeze = async ({ credential }) => Boolean(await signerOf(credential).freeze());

const sell = async (terms) => (await import("./sellers.mjs")).sell(terms);
const FUNCTIONS = { buy, close, chat, hidden, pay, freeze, sell, tool };

for await (const line of createInterface({ input: process.stdin })) {
  const { name, ...values } = JSON.parse(line);
  say(await FUNCTIONS[name](values).then((result) => ({ result }), (error) => ({ failed: error.stack })));
}
process.exit();
