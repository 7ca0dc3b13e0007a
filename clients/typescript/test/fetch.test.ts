import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { type TestContext, test } from "node:test";
import { inspect } from "node:util";
import { ApprovalState, ReportSettlementRequest } from "../src/gen/signerd/v1/signer.js";
import { PaymentUnconfirmed, type PayOptions } from "../src/index.js";
import { base64, CHALLENGE, connect, Daemon, dispatcherKey, paywall, SETTLED, SIGNED, sell, seller } from "./fakes.js";

const PENDING = { pending: { approvalId: "approval-1", code: "PA_ESCALATION_REQUIRED" } };

async function start(t: TestContext) {
  const daemon = await Daemon.start(t);
  return { daemon, fetch: connect(t, daemon).fetch };
}

async function unconfirmed(call: Promise<unknown>): Promise<PaymentUnconfirmed> {
  const error = await call.catch((error) => error);
  assert.ok(error instanceof PaymentUnconfirmed, inspect(error));
  assert.equal(error.payment.headerValue, "spendable");
  assert.doesNotMatch(inspect(error, { depth: null }), /spendable/);
  return error;
}

test("the paid request repeats a streamed body, and its response carries the receipt", async (t) => {
  const { daemon, fetch } = await start(t);
  const shop = await seller(t);
  const request = new Request(`${shop.url}/a?b`, { method: "POST", body: new Blob(["hi"]).stream(), duplex: "half" });
  const signerd = { requestId: "order-1", reason: "why", maxAmount: "0.05", labels: { job: "7" }, context: "page" };
  const response = await fetch(request, { signerd });

  assert.equal(await response.text(), "goods");
  assert.equal(response.payment?.receipt.paymentId, "payment-1");
  assert.deepEqual(
    shop.seen.map((seen) => `${seen.method} ${seen.body} ${seen.payment}`),
    ["POST hi undefined", "POST hi spendable"],
  );
  const [asked] = daemon.asked;
  const bodyHash = createHash("sha256").update("hi").digest("hex");
  assert.deepEqual(asked, { ...asked, ...signerd, url: `${shop.url}/a?b`, method: "POST", bodyHash });
  assert.equal(asked?.challenge?.header, CHALLENGE);
  const report = ReportSettlementRequest.create({ paymentId: "payment-1", success: true, transaction: "0xabc" });
  assert.deepEqual(daemon.reports, [report]);
});

test("a v1 challenge in the body is paid", async (t) => {
  const { daemon, fetch } = await start(t);
  const challenge = '{"x402Version": 1, "accepts": []}';
  daemon.authorize = () => ({ signed: { ...SIGNED.signed, headerName: "X-PAYMENT" } });
  const shop = await seller(t, (seen, response) =>
    seen.headers["x-payment"]
      ? response.writeHead(200, { "x-payment-response": SETTLED["payment-response"] }).end()
      : response.writeHead(402).end(challenge),
  );
  assert.equal((await fetch(shop.url)).settlement?.transaction, "0xabc");
  assert.equal(Buffer.from(daemon.asked[0]?.challenge?.body ?? []).toString(), challenge);
});

test("a 402 that is not x402 comes back whole, and the signer is not asked", async (t) => {
  const { daemon, fetch } = await start(t);
  for (const body of ["", "null", '{"error": "top up"}', 'See "x402Version"', "a".repeat(3_000_000)]) {
    const shop = await seller(t, (_, response) => response.writeHead(402).end(body));
    const response = await fetch(shop.url);
    assert.deepEqual([response.status, await response.text(), response.payment], [402, body, undefined]);
  }
  assert.deepEqual(daemon.asked, []);
});

test("another protocol's Payment-Required header is not taken for a challenge", async (t) => {
  const { daemon, fetch } = await start(t);
  for (const header of ["true", base64({ invoice: "7" })]) {
    const shop = await seller(t, (_, response) => response.writeHead(402, { "payment-required": header }).end("hi"));
    assert.equal(await (await fetch(shop.url)).text(), "hi");
  }
  assert.deepEqual(daemon.asked, []);
});

test("a damaged challenge does not go without the signer's explanation", async (t) => {
  const { daemon, fetch } = await start(t);
  daemon.authorize = () => ({ denied: { code: "PA_CHALLENGE_INVALID" } });
  for (const headers of [{}, { "payment-required": CHALLENGE.slice(0, 20) }]) {
    const shop = await seller(t, (_, response) => response.writeHead(402, headers).end('{"x402Version": 1, "acc'));
    await assert.rejects(fetch(shop.url), { code: "PA_CHALLENGE_INVALID" });
  }
});

test("a settlement in bare JSON, or in the body of a plain 402, is not left unreported", async (t) => {
  const { daemon, fetch } = await start(t);
  const bare = { "payment-response": '{"success": true, "transaction": "0x1\\u001b"}' };
  const paying = (status: number, headers = {}) =>
    paywall((_, response) => response.writeHead(status, headers).end('{"error": "no funds"}'));
  await (await fetch((await seller(t, paying(200, bare))).url)).text();
  await unconfirmed(fetch((await seller(t, paying(402))).url));
  assert.deepEqual(
    daemon.reports.map(({ success, transaction, error }) => [success, transaction, error]),
    [
      [true, "0x1\ufffd", ""],
      [false, "", "no funds"],
    ],
  );
});

test("an option of the wrong type is not paid with", async (t) => {
  const { daemon, fetch } = await start(t);
  const shop = await seller(t);
  const mistakes = { context: [{ content: "page" }], requestId: {}, labels: { job: {} }, waitForApproval: "yes" };
  for (const [name, value] of Object.entries(mistakes)) {
    await assert.rejects(fetch(shop.url, { signerd: { [name]: value } }), new RegExp(`InvalidRequest.*${name}`));
  }
  assert.deepEqual(daemon.asked, []);
});

test("an endless challenge is not read past the limit, nor left open", async (t) => {
  const { daemon, fetch } = await start(t);
  daemon.authorize = () => ({ denied: { code: "PA_CHALLENGE_INVALID" } });
  let closed: Promise<unknown> | undefined;
  const shop = await seller(t, (_, response) => {
    closed = once(response, "close");
    response.writeHead(402).write('{"x402Version": 1'.padEnd(2_000_000));
  });
  await assert.rejects(fetch(shop.url), { code: "PA_CHALLENGE_INVALID" });
  assert.equal(daemon.asked[0]?.challenge?.body.length, 256 * 1024 + 1);
  await closed;
});

test("an origin that redirects is not named to the signer, and never sees the payment", async (t) => {
  const { daemon, fetch } = await start(t);
  for (const [status, method, body] of [
    [302, "GET", ""],
    [303, "GET", ""],
    [307, "POST", "hi"],
  ] as const) {
    const shop = await seller(t);
    const front = await seller(t, (_, response) => response.writeHead(status, { location: `${shop.url}/a` }).end());
    const response = await fetch(front.url, { method: "POST", body: "hi", headers: { authorization: "for front" } });
    assert.equal(response.url, `${shop.url}/a`);
    assert.deepEqual([daemon.asked.at(-1)?.url, daemon.asked.at(-1)?.method], [`${shop.url}/a`, method]);
    assert.deepEqual([front.seen.length, front.seen[0]?.payment], [1, undefined]);
    const paid = shop.seen[1];
    assert.deepEqual([paid?.method, paid?.body, paid?.headers.authorization], [method, body, undefined]);
  }
});

test("the payment does not follow a redirect", async (t) => {
  const { fetch } = await start(t);
  const storage = await seller(t, (_, response) => response.end("file"));
  const shop = await seller(
    t,
    paywall((_, response) => response.writeHead(307, { ...SETTLED, location: storage.url }).end()),
  );
  const response = await fetch(shop.url);
  assert.deepEqual([await response.text(), response.redirected, response.settlement?.success], ["file", true, true]);
  assert.equal(storage.seen[0]?.payment, undefined);
});

test("a redirect to another paywall is not paid as well", async (t) => {
  const { daemon, fetch } = await start(t);
  const second = await seller(t);
  const shop = await seller(
    t,
    paywall((_, response) => response.writeHead(307, { location: second.url }).end()),
  );
  await unconfirmed(fetch(shop.url));
  assert.deepEqual([daemon.asked.length, second.seen.map((seen) => seen.payment)], [1, [undefined]]);
});

test("redirects stop where fetch stops them", async (t) => {
  const { fetch } = await start(t);
  const loop = await seller(t, (_, response) => response.writeHead(302, { location: "/" }).end());
  assert.equal((await fetch(loop.url, { redirect: "manual" })).status, 302);
  await assert.rejects(fetch(loop.url, { redirect: "error" }), /`redirect` is "error"/);
  await assert.rejects(fetch(loop.url), /More than 20 redirects/);
  const odd = await seller(t, (_, response) => response.writeHead(302, { location: "data:,hi" }).end());
  await assert.rejects(fetch(odd.url), /not HTTP/);
});

test("a lost answer is asked for again with the same payment", async (t) => {
  const { daemon, fetch } = await start(t);
  let lost = 0;
  const shop = await seller(
    t,
    paywall((seen, response) => (lost++ === 0 ? response.destroy() : sell(seen, response))),
  );
  assert.equal(await (await fetch(shop.url)).text(), "goods");
  assert.deepEqual([daemon.asked.map((asked) => asked.requestId), lost], [["", daemon.asked[0]?.thisTry?.id], 2]);
});

test("a freeze stops the second try, and its error still carries the payment", async (t) => {
  const { daemon, fetch } = await start(t);
  const shop = await seller(
    t,
    paywall((_, response) => {
      daemon.authorize = () => ({ denied: { code: "PA_FROZEN" } });
      response.destroy();
    }),
  );
  const error = await fetch(shop.url).catch((error) => error);
  assert.deepEqual([error.code, error.payment.receipt.paymentId, shop.seen.length], ["PA_FROZEN", "payment-1", 2]);
});

test("a paid body that breaks off does not look free to retry", async (t) => {
  const { fetch } = await start(t);
  let cut = () => {};
  const shop = await seller(
    t,
    paywall((_, response) => {
      response.writeHead(200, SETTLED).write("half");
      cut = () => response.destroy();
    }),
  );
  const response = await fetch(shop.url);
  cut();
  assert.equal((await unconfirmed(response.text())).settlement?.success, true);
});

test("a POST whose answer is lost is not sent again unasked, and its id is not lost", async (t) => {
  const { daemon, fetch } = await start(t);
  const shop = await seller(
    t,
    paywall((_, response) => response.destroy()),
  );
  const error = await unconfirmed(fetch(shop.url, { method: "POST" }));
  assert.equal(shop.seen.length, 2);
  assert.deepEqual(
    daemon.asked.map((asked) => asked.thisTry?.id),
    [error.requestId],
  );
});

test("an abort after the payment has left does not lose it", async (t) => {
  const { fetch } = await start(t);
  const controller = new AbortController();
  const shop = await seller(
    t,
    paywall(() => controller.abort()),
  );
  const error = await unconfirmed(fetch(shop.url, { signal: controller.signal }));
  assert.deepEqual([error.cause, shop.seen.length], [controller.signal.reason, 2]);
});

test("a second 402 is reported and not paid, and the seller's words stay text", async (t) => {
  const { daemon, fetch } = await start(t);
  const again = base64({ x402Version: 2, error: "no funds\n\x1b[2J\x9b\u202e" });
  const shop = await seller(
    t,
    paywall((seen, response) => response.writeHead(402, { "payment-required": again, echo: seen.payment }).end()),
  );
  const error = await unconfirmed(fetch(shop.url));
  assert.match(error.message, /no funds/);
  assert.doesNotMatch(error.message, /\p{C}/u);
  assert.deepEqual([error.response?.status, daemon.asked.length, daemon.reports[0]?.success], [402, 1, false]);
});

test("neither a failed report nor a garbled settlement costs the caller the response", async (t) => {
  const { daemon, fetch } = await start(t);
  daemon.report = () => Promise.reject(new Error("the store is away"));
  for (const headers of [SETTLED, { "payment-response": "%%%" }]) {
    const shop = await seller(
      t,
      paywall((_, response) => response.writeHead(500, headers).end()),
    );
    const response = await fetch(shop.url);
    assert.deepEqual([response.status, response.payment?.receipt.paymentId], [500, "payment-1"]);
  }
});

test("an approval is waited for only if asked, and is followed by a fresh challenge", async (t) => {
  const { daemon, fetch } = await start(t);
  const shop = await seller(t);
  daemon.authorize = () => PENDING;
  await assert.rejects(fetch(shop.url), { name: "Pending", approvalId: "approval-1" });
  daemon.waitForApproval = () => ({ state: ApprovalState.APPROVAL_STATE_PENDING });
  await assert.rejects(fetch(shop.url, { signerd: { waitForApproval: 50 } }), { name: "Pending" });
  daemon.waitForApproval = () => ({ state: ApprovalState.APPROVAL_STATE_EXPIRED });
  const signerd = { waitForApproval: true, requestId: "order-1" };
  await assert.rejects(fetch(shop.url, { signerd }), { code: "PA_APPROVAL_EXPIRED", requestId: "order-1" });

  daemon.waitForApproval = () => {
    daemon.authorize = () => SIGNED;
    return { state: ApprovalState.APPROVAL_STATE_APPROVED };
  };
  shop.seen.length = daemon.asked.length = 0;
  const { payment } = await fetch(shop.url, { signerd: { waitForApproval: true } });
  assert.deepEqual(
    [shop.seen.map((seen) => seen.payment), daemon.asked.map((asked) => asked.requestId)],
    [
      [undefined, undefined, "spendable"],
      ["", payment?.requestId],
    ],
  );
});

test("stale quotes are fetched again, still with no id, and not for ever", async (t) => {
  const { daemon, fetch } = await start(t);
  daemon.authorize = () => ({ denied: { code: "PA_QUOTE_EXPIRED" } });
  const shop = await seller(t);
  await assert.rejects(fetch(shop.url), { code: "PA_QUOTE_EXPIRED" });
  assert.deepEqual([shop.seen.length, daemon.asked.map((asked) => asked.requestId)], [4, ["", "", "", ""]]);
});

test("a misspelt option, or the caller's own payment, stops it from paying", async (t) => {
  const { daemon, fetch } = await start(t);
  const shop = await seller(t);
  await assert.rejects(fetch(shop.url, { signerd: { max_amount: "0.01" } as PayOptions }), /max_amount.*maxAmount/);
  assert.equal((await fetch(shop.url, { headers: { "X-PAYMENT": "mine" } })).status, 402);
  assert.deepEqual(daemon.asked, []);
});

test("a fetch of the caller's own keeps its dispatcher, and is told Node's limit for headers", async (t) => {
  const signer = connect(t, await Daemon.start(t));
  const shop = await seller(t, (_, response) => response.writeHead(402, { large: "x".repeat(19_000) }).end());
  assert.equal((await signer.wrapFetch(fetch)(shop.url)).status, 402);
  await assert.rejects(signer.wrapFetch((url, init) => fetch(url, init))(shop.url), /16384 bytes/);
});

test("a dispatcher that the program has set up is not replaced", async (t) => {
  const { fetch } = await start(t);
  const shop = await seller(t, (_, response) => response.writeHead(200, { large: "x".repeat(2000) }).end());
  await fetch(shop.url);
  const key = dispatcherKey();
  const stock = Reflect.get(globalThis, key);
  t.after(() => Reflect.set(globalThis, key, stock));
  Reflect.set(globalThis, key, new stock.constructor({ maxHeaderSize: 1000 }));
  await assert.rejects(fetch(shop.url), /more headers/);
  const small = Reflect.get(globalThis, key);
  class Agent {
    constructor(inner: object) {
      assert.ok(inner);
    }
    dispatch(...given: unknown[]) {
      return small.dispatch(...given);
    }
  }
  Reflect.set(globalThis, key, new Agent(small));
  await assert.rejects(fetch(shop.url), /more headers/);
});

test("a refusal whose body never ends still gives its reason", async (t) => {
  const { fetch } = await start(t);
  const refuse = paywall((_, response) => response.writeHead(402, { "payment-required": CHALLENGE }).write("No."));
  assert.equal((await unconfirmed(fetch((await seller(t, refuse)).url))).sellerSaid, "No.");
});

test("a request's traceparent gives the purchase its trace id", async (t) => {
  const { daemon, fetch } = await start(t);
  const traceId = "ab".repeat(16);
  await fetch((await seller(t)).url, { headers: { traceparent: `00-${traceId}-${"cd".repeat(8)}-01` } });
  assert.equal(daemon.asked[0]?.traceId, traceId);
});
