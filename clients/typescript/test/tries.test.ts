// What the client tells the signer of each try, and when.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { type TestContext, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { status } from "@grpc/grpc-js";
import { TryEnding } from "../src/gen/signerd/v1/signer.js";
import { withoutSecrets } from "../src/text.js";
import {
  base64,
  CHALLENGE,
  connect,
  credential,
  Daemon,
  eventually,
  never,
  paywall,
  type Script,
  SETTLED,
  SIGNED,
  save,
  sell,
  seller,
} from "./fakes.js";

const { TRY_ENDING_DELIVERED: DELIVERED, TRY_ENDING_REFUSED: REFUSED } = TryEnding;
const { TRY_ENDING_UNANSWERED: UNANSWERED, TRY_ENDING_UNDECIDED: UNDECIDED } = TryEnding;
const EVENTS = { ...SETTLED, "content-type": "text/event-stream" };
const sha256 = (data: string) => createHash("sha256").update(data).digest("hex");
const oneEvent = paywall((_, response) => response.writeHead(200, EVENTS).write("data: one\n\n"));
const noEvent = paywall((_, response) => response.writeHead(200, EVENTS).flushHeaders());
const large = paywall((_, response) => response.writeHead(200, SETTLED).end(Buffer.alloc(20_000_000)));

async function start(t: TestContext, script?: Script) {
  const daemon = await Daemon.start(t);
  const endings = () => daemon.tries.map((report) => report.ending).filter(Boolean);
  const ending = () => eventually(() => endings()[0]);
  return { daemon, endings, ending, signer: connect(t, daemon), shop: await seller(t, script) };
}

test("a usual purchase makes two calls, and is reported before its body has been read to the end", async (t) => {
  const { daemon, signer, shop } = await start(t);
  const response = await signer.fetch(shop.url);
  assert.equal(await response.text(), "goods");
  const [[asked], [report]] = [daemon.asked, daemon.tries];
  assert.deepEqual([daemon.asked.length, daemon.tries.length, asked?.requestId, asked?.reports], [1, 1, "", []]);
  assert.deepEqual([report?.of, report?.requestId, report?.ending], [asked?.thisTry, asked?.thisTry?.id, DELIVERED]);
  assert.equal(report?.settlement?.transaction, "0xabc");
  assert.ok(Math.abs(Number(asked?.callerTime) - Date.now() / 1000) < 60);
  await sleep(1200);
  assert.equal(daemon.kept.length, 0);
});

test("the caller is known by the headers that identify it, and by the cookies that the 402 leaves alone", async (t) => {
  const { daemon, signer, shop } = await start(t, (seen, response) =>
    seen.payment
      ? sell(seen, response)
      : response.writeHead(402, { "payment-required": CHALLENGE, "set-cookie": "quote=8; Path=/" }).end(),
  );
  const passing = ["proxy-auth", "sec-fetch-user", "x-amz-security-token", "x-csrf-token", "signerd-user", "x-author"];
  const headers = [
    ["X-Api-Key", " k1 "],
    ["Authorization", "Bearer a"],
    ["x-api-key", "k2"],
    ["Cookie", "session=ann; quote=7"],
    ...passing.map((name) => [name, "1"]),
  ];
  await signer.fetch(shop.url, { headers });
  await signer.fetch(shop.url);
  const [first, second] = daemon.asked.map((asked) => asked.thisTry);
  assert.equal(first?.identity, sha256("authorization:Bearer a\nx-api-key:k1, k2\n"));
  assert.deepEqual([first?.cookies, second?.identity], [[sha256("session=ann")], sha256("")]);
  assert.deepEqual([first?.client === second?.client, first?.id === second?.id], [true, false]);
});

test("any key names a caller, and a cookie that the paid answer changes does not", async (t) => {
  const { daemon, signer, shop } = await start(
    t,
    paywall((_, response) => response.writeHead(503, { "set-cookie": "server=b" }).end()),
  );
  const headers = { "x-rapidapi-key": "k", "x-client-id": "c", "x-idempotency-key": "1", cookie: "server=a; user=ann" };
  await signer.fetch(shop.url, { headers });
  assert.equal(daemon.tries[0]?.of?.identity, sha256("x-client-id:c\nx-rapidapi-key:k\n"));
  assert.deepEqual(daemon.tries[0]?.of?.cookies, [sha256("user=ann")]);
});

for (const [code, expected] of [
  [204, DELIVERED],
  [404, REFUSED],
  [402, UNDECIDED],
  [429, UNDECIDED],
  [503, UNANSWERED],
] as const) {
  test(`a paid ${code} is reported once, with its own ending`, async (t) => {
    const { signer, shop, endings } = await start(
      t,
      paywall((_, response) => response.writeHead(code).end("no")),
    );
    await signer.fetch(shop.url).then((response) => response.text(), String);
    assert.deepEqual(endings(), [expected]);
  });
}

type Use = (response: Response, limit: AbortController) => unknown;
const firstPart = async (response: Response) => {
  const reader = (response.body as ReadableStream).getReader();
  await reader.read();
  return reader;
};
const TIME_IS_UP = new DOMException("The time is up", "TimeoutError");
const CALLERS: Record<string, [Script, Use, TryEnding]> = {
  "looks only at the status": [paywall(), () => {}, DELIVERED],
  "closes a body that it does not need": [large, (response) => response.body?.cancel(), DELIVERED],
  "closes a stream after a part": [oneEvent, async (response) => (await firstPart(response)).cancel(), DELIVERED],
  "stops a stream between parts": [oneEvent, (r, limit) => firstPart(r).then(() => limit.abort()), DELIVERED],
  "closes a stream before its first part": [noEvent, (response) => response.body?.cancel(), UNANSWERED],
  "aborts before it reads": [paywall(), (_, limit) => limit.abort(), UNANSWERED],
  "aborts half a download": [large, (r, limit) => firstPart(r).then(() => limit.abort()), UNANSWERED],
  "runs out of time in a stream": [
    oneEvent,
    (r, limit) => firstPart(r).then(() => limit.abort(TIME_IS_UP)),
    UNANSWERED,
  ],
  "cannot store what it reads": [
    large,
    (r) => r.body?.pipeTo(new WritableStream({ write: () => Promise.reject(new Error("disk full")) })).catch(String),
    UNANSWERED,
  ],
};
for (const [does, [script, use, expected]] of Object.entries(CALLERS)) {
  test(`a caller that ${does} ${expected === DELIVERED ? "got" : "did not get"} the goods`, async (t) => {
    const { signer, shop, ending } = await start(t, script);
    const limit = new AbortController();
    await use(await signer.fetch(shop.url, { signal: limit.signal }), limit);
    assert.equal(await ending(), expected);
  });
}

test("a body that is read late, or after its Signer is closed, is whole and reported", async (t) => {
  const { signer, shop, endings } = await start(t, large);
  const response = await signer.fetch(shop.url);
  signer.close();
  await sleep(300);
  assert.deepEqual(endings(), []);
  assert.equal((await response.arrayBuffer()).byteLength, 20_000_000);
  assert.deepEqual(endings(), [DELIVERED]);
});

test("a long stream is kept alive, and its claim does not wait for its end", async (t) => {
  const { daemon, signer, shop, endings } = await start(t, oneEvent);
  daemon.keep = () => (daemon.kept.length === 1 ? Promise.reject({ code: status.UNAVAILABLE }) : sleep(50, {}));
  const reader = await firstPart(await signer.fetch(shop.url));
  await eventually(() => daemon.kept.length >= 3 && daemon.reports[0]?.success);
  assert.deepEqual([daemon.kept[0]?.client, endings()], [daemon.asked[0]?.thisTry?.client, []]);
  await reader.cancel();
  await sleep(200);
  const calls = daemon.kept.length;
  await sleep(400);
  assert.equal(daemon.kept.length, calls);
});

test("a response that nobody reads does not keep Node running", async (t) => {
  const { daemon, shop } = await start(t, large);
  const program = `
    const { Signer } = await import(${JSON.stringify(new URL("../src/index.js", import.meta.url))});
    globalThis.held = await Signer.fromFile(${JSON.stringify(save(credential([daemon.address])))}).fetch("${shop.url}");
    await new Promise((resolve) => setTimeout(resolve, 1500));`;
  await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], { timeout: 25_000 });
  assert.notEqual(daemon.kept.length, 0);
});

test("a report that failed rides with the next Authorize, and no longer once that is answered", async (t) => {
  const { daemon, signer, shop } = await start(t);
  daemon.report = () => Promise.reject(new Error("the store is away"));
  assert.equal(await (await signer.fetch(shop.url)).text(), "goods");
  daemon.authorize = () => ({ denied: { code: "PA_FROZEN" } });
  for (const _ of [1, 2]) await assert.rejects(signer.fetch(shop.url));
  assert.deepEqual(
    daemon.asked.map((asked) => asked.reports.map((report) => report.ending)),
    [[], [DELIVERED], []],
  );
});

test("a report that failed is sent again though nothing more is bought", async (t) => {
  const { daemon, signer, shop } = await start(t);
  daemon.report = () => (daemon.tries.length < 3 ? Promise.reject(new Error("the store is away")) : {});
  await (await signer.fetch(shop.url)).text();
  await eventually(() => daemon.tries.length === 3);
});

test("the end of a try whose Authorize got no answer keeps riding, since the signer may yet run that", async (t) => {
  const { daemon, signer, shop, ending } = await start(t);
  const limit = new AbortController();
  daemon.authorize = () => {
    limit.abort();
    return never();
  };
  await assert.rejects(signer.fetch(shop.url, { signal: limit.signal }), { name: "AbortError" });
  assert.equal(await ending(), UNANSWERED);
  daemon.authorize = () => SIGNED;
  for (const _ of [1, 2]) await (await signer.fetch(shop.url)).text();
  const lost = daemon.asked[0]?.thisTry?.id;
  assert.deepEqual(
    daemon.asked.map((asked) => asked.reports.map((report) => report.of?.id)),
    [[], [lost], [lost]],
  );
});

test("a job's challenge is echoed by a renewed payment, and is gone once the job is done", async (t) => {
  const [jobs, polls] = [base64({ x402Version: 2, accepts: [], job: true }), CHALLENGE];
  const { daemon, signer, shop } = await start(t, ({ method, payment }, response) => {
    if (!payment) return response.writeHead(402, { "payment-required": method === "POST" ? jobs : polls }).end();
    return method === "POST"
      ? response.writeHead(202, { location: "/7" }).end()
      : response.writeHead(200, SETTLED).end();
  });
  daemon.authorize = ({ method }) => ({
    signed: { ...SIGNED.signed, signature: `0x${daemon.asked.length}` },
    requestId: "job",
    polls: method === "GET",
  });
  await signer.fetch(shop.url, { method: "POST" });
  assert.deepEqual(daemon.tries[0]?.pollUrls, [`${shop.url}/7`]);
  for (const _ of [1, 2]) await (await signer.fetch(`${shop.url}/7`, { signerd: { requestId: "job" } })).text();
  assert.equal(daemon.tries[1]?.jobDone, true);
  assert.deepEqual(
    daemon.asked.map((asked) => asked.challenge?.header),
    [jobs, polls, jobs, polls],
  );
});

test("a payment's bytes are kept only until its purchase ends", async (t) => {
  const { daemon, signer, shop } = await start(
    t,
    paywall((_, response) => response.writeHead(daemon.asked.length === 1 ? 503 : 204).end()),
  );
  daemon.authorize = () => ({ signed: { ...SIGNED.signed, headerValue: `bytes-${daemon.asked.length}` } });
  for (const _ of [1, 2, 3]) await signer.fetch(shop.url);
  assert.deepEqual(
    shop.seen.flatMap((seen) => seen.payment ?? []),
    ["bytes-1", "bytes-1", "bytes-3"],
  );
});

test("a seller that repeats the request puts no secret into the report or the message", async (t) => {
  const { daemon, signer, shop } = await start(
    t,
    paywall(({ path }, response) => {
      const claim = {
        errorReason: `MARKED-TOKEN MARKED-COOKIE ${"x".repeat(472)} MARKED-KEY-1 at ${path}`,
        transaction: path,
      };
      response.writeHead(402, { "payment-response": base64(claim) }).end();
    }),
  );
  const headers = { authorization: "Bearer MARKED-TOKEN", cookie: "session=MARKED-COOKIE" };
  const error = await signer.fetch(`${shop.url}/a?key=MARKED-KEY-1`, { headers }).catch((error) => error);
  assert.equal(daemon.reports[0]?.transaction, "/a?[hidden]");
  assert.doesNotMatch(JSON.stringify(daemon.tries) + error.message, /MARK/);
});

test("a secret is recognised however the seller spells it, and other words are left", () => {
  const url = new URL("https://ann:p%40ssword@shop.example/a?key=s3cr%2Ft+key&n=1&bare-token");
  for (const [said, kept] of [
    [`no route ${url}.`, "no route https://shop.example/a?[hidden]"],
    [`bad ${encodeURIComponent(url.href)}`, "bad https://shop.example/a?[hidden]"],
    ["bad key s3cr/t key", "bad key [hidden]"],
    ['{"key":"S3CR\\/T+KEY"}', '{"key":"[hidden]"}'],
    ["p@ssword, bare-token", "[hidden], [hidden]"],
    ["job https://shop.example/b?other=secret failed", "job https://shop.example/b?[hidden] failed"],
    ["n is 1, not 10. Why? insufficient_funds", "n is [hidden], not 10. Why? insufficient_funds"],
  ]) {
    assert.equal(withoutSecrets(said ?? "", [url]), kept);
  }
});
