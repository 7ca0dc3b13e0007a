// What the table in tests/sellers cannot show, since it needs a clock, a scripted signer or a look inside.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { type TestContext, test } from "node:test";
import { TryEnding } from "../src/gen/signerd/v1/signer.js";
import {
  base64,
  CHALLENGE,
  connect,
  Daemon,
  dispatcherKey,
  paywall,
  type Script,
  SIGNED,
  sell,
  seller,
} from "./fakes.js";

const sha256 = (data: string) => createHash("sha256").update(data).digest("hex");

async function start(t: TestContext, script?: Script) {
  const daemon = await Daemon.start(t);
  const ids = () => daemon.asked.map((asked) => asked.requestId || asked.thisTry?.id);
  return { daemon, ids, signer: connect(t, daemon), shop: await seller(t, script) };
}

function admitting(accepts: object[], signedIn: Script): Script {
  const header = base64({ x402Version: 2, accepts, extensions: { "sign-in-with-x": {} } });
  return (seen, response) => {
    if (seen.payment) return sell(seen, response);
    if (seen.headers["sign-in-with-x"]) return signedIn(seen, response);
    return response.writeHead(402, { "payment-required": header }).end();
  };
}

test("an Idempotency-Key gives the id that the docs state", async (t) => {
  const { signer, shop, ids } = await start(t);
  await signer.fetch(`${shop.url}/a?b#c`, { method: "POST", body: "hi", headers: { "Idempotency-Key": "k" } });
  assert.deepEqual(ids(), [`idem-${sha256(`k\nPOST\n${shop.url}/a?b\n${sha256("hi")}`)}`]);
});

test("a denial of a retry does not say that nothing was paid, nor finish the purchase", async (t) => {
  const { daemon, signer, shop } = await start(t);
  for (const [code, outcome] of [
    ["PA_FROZEN", "unknown"],
    ["PA_ALREADY_PAID", "refused"],
    ["PA_DEVICE_REJECTED", "unknown"],
  ]) {
    daemon.authorize = () => ({ denied: { code }, requestId: "earlier", signedBefore: true, watched: true });
    await assert.rejects(signer.fetch(shop.url), { code, outcome, requestId: "earlier" });
    assert.equal(daemon.tries.pop()?.ending, TryEnding.TRY_ENDING_UNDECIDED);
  }
});

test("a busy wallet is waited for, though not for ever", async (t) => {
  const { daemon, signer, shop } = await start(t);
  const busy = { denied: { code: "PA_RATE_LIMITED", tag: "allowance.busy" } };
  daemon.authorize = () => (daemon.asked.length < 3 ? busy : SIGNED);
  const response = await signer.fetch(shop.url);
  await response.text();
  assert.equal(response.outcome, "delivered");
  daemon.authorize = () => busy;
  await assert.rejects(signer.fetch(shop.url), { walletBusy: true, outcome: "not_paid" });
});

test("a person's no finishes a purchase that was never signed", async (t) => {
  const { daemon, signer, shop } = await start(t);
  daemon.authorize = () => ({ denied: { code: "PA_APPROVAL_DENIED" }, watched: true });
  await assert.rejects(signer.fetch(shop.url), { outcome: "not_paid" });
  assert.equal(daemon.tries[0]?.ending, TryEnding.TRY_ENDING_REFUSED);
});

test("a lost answer of the signer names no id, since the purchase may be an earlier one", async (t) => {
  const { daemon, signer, shop } = await start(t);
  daemon.authorize = () => Promise.reject(new Error("the store is away"));
  const expected = { name: "Unavailable", outcome: "unknown", requestId: undefined, message: /same request again/ };
  await assert.rejects(signer.fetch(shop.url), expected);
});

test("a multipart boundary is no part of the body's hash, wherever chunks cut it", async (t) => {
  const { daemon, signer, shop } = await start(t);
  const text = "--aab\r\naaab file aa\r\n--aab--aa";
  const headers = { "content-type": 'multipart/form-data; boundary="aab"' };
  for (const chunks of [[text], [...text]]) {
    await signer.fetch(shop.url, {
      method: "POST",
      headers,
      body: Readable.from(chunks.map((chunk) => Buffer.from(chunk))),
      duplex: "half",
    });
    assert.deepEqual(
      [daemon.asked.at(-1)?.bodyHash, shop.seen.at(-1)?.body],
      [sha256(text.replaceAll("aab", "")), text],
    );
  }
});

test("an id that was signed for another amount is asked for again as a requote", async (t) => {
  const { daemon, signer, shop } = await start(t);
  daemon.authorize = ({ requote }) => (requote ? SIGNED : { denied: { tag: "request.other_terms" } });
  assert.equal(
    (await signer.fetch(shop.url, { signerd: { requestId: "førti ☃" } })).headers.get("signerd-request-id"),
    "f%C3%B8rti %E2%98%83",
  );
});

test("a seller that requotes for ever is not paid for ever", async (t) => {
  const other = base64({ x402Version: 2, accepts: [{ amount: "9" }] });
  const { signer, shop, ids } = await start(
    t,
    paywall((_, response) => response.writeHead(402, { "payment-required": other }).end()),
  );
  await assert.rejects(signer.fetch(shop.url), { name: "PaymentUnconfirmed" });
  assert.deepEqual([ids().length, new Set(ids()).size], [3, 1]);
});

test("a body that is too large for memory is sent whole each time, with its length and hash", async (t) => {
  const { daemon, signer, shop } = await start(t);
  const text = randomBytes(1_500_000).toString("hex");
  await signer.fetch(shop.url, { method: "PUT", body: new Blob([text]).stream(), duplex: "half" });
  const sent = shop.seen.map((seen) => [sha256(seen.body), seen.headers["content-length"]]);
  assert.deepEqual(
    sent,
    [1, 2].map(() => [sha256(text), "3000000"]),
  );
  assert.equal(daemon.asked[0]?.bodyHash, sha256(text));
});

test("a paid request waits as long as the offer allows, where that is longer than Node would", async (t) => {
  const header = base64({ x402Version: 2, accepts: [{ maxTimeoutSeconds: 900 }] });
  const { signer, shop } = await start(t, (seen, response) =>
    seen.payment ? sell(seen, response) : response.writeHead(402, { "payment-required": header }).end(),
  );
  await fetch(shop.url);
  const dispatch = t.mock.method(Reflect.get(globalThis, dispatcherKey()), "dispatch");
  assert.equal(await (await signer.fetch(shop.url)).text(), "goods");
  assert.deepEqual(
    dispatch.mock.calls.map((call: { arguments: { headersTimeout?: number }[] }) => call.arguments[0]?.headersTimeout),
    [undefined, 900_000],
  );
});

test("a wrapped fetch keeps its defaults, which cannot name a purchase", async (t) => {
  const { daemon, signer, shop } = await start(t);
  assert.throws(() => signer.wrapFetch(fetch, { requestId: "one" } as object), /names one purchase/);
  await signer.wrapFetch(fetch, { maxAmount: "0.02" })(shop.url, { signerd: { maxAmount: undefined, reason: "why" } });
  assert.deepEqual([daemon.asked[0]?.maxAmount, daemon.asked[0]?.reason], ["0.02", "why"]);
});

test("a wallet that is admitted pays nothing, and its proof follows no redirect", async (t) => {
  const storage = await seller(t, (_, response) => response.end("file"));
  const { signer, shop, ids } = await start(
    t,
    admitting([{}], (_, response) => response.writeHead(302, { location: storage.url }).end()),
  );
  const response = await signer.fetch(shop.url);
  assert.deepEqual([await response.text(), response.outcome, ids()], ["file", "not_paid", []]);
  assert.equal(storage.seen[0]?.headers["sign-in-with-x"], undefined);
});

test("a sign-in that the seller or the signer refuses is followed by a payment without it", async (t) => {
  const { daemon, signer, shop } = await start(
    t,
    admitting([{}], (_, response) => response.writeHead(401).end()),
  );
  await signer.fetch(shop.url);
  daemon.signIn = () => ({ denied: { tag: "sign_in.origin" } });
  await signer.fetch(shop.url);
  const sent = shop.seen.map((seen) => [seen.headers["sign-in-with-x"], seen.payment].join(""));
  assert.deepEqual(sent, ["", "proof", "spendable", "", "spendable"]);
  await assert.rejects(signer.fetch((await seller(t, admitting([], sell))).url), { tag: "sign_in.origin" });
});

test("a seller that answers 402 before it has read a large body is paid, and gets all of it", async (t) => {
  const signer = connect(t, await Daemon.start(t));
  const server = createServer(async (request, response) => {
    if (!request.headers["payment-signature"]) return response.writeHead(402, { "payment-required": CHALLENGE }).end();
    return response.end(String(Buffer.concat(await request.toArray()).length));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const response = await signer.fetch(url, { method: "POST", body: new Blob([Buffer.alloc(20_000_000)]) });
  assert.equal(await response.text(), "20000000");
});

test("no sign-in is asked for where the pin allows none", async (t) => {
  const daemon = await Daemon.start(t);
  const signer = connect(t, daemon);
  const [plain, club] = [await seller(t, admitting([{}], sell)), await seller(t, admitting([{}], sell))];
  daemon.status = () => ({ pins: [{ origin: plain.url }, { origin: club.url, signIn: true }] });
  const asked = t.mock.method(daemon, "signIn");
  assert.equal((await signer.fetch(plain.url)).outcome, "delivered");
  assert.equal(asked.mock.callCount(), 0);
  assert.equal((await signer.fetch(club.url)).outcome, "not_paid");
  assert.equal(asked.mock.callCount(), 1);
});
