import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { homedir } from "node:os";
import { relative } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";
import { status } from "@grpc/grpc-js";
import { CredentialError, InvalidRequest, PermissionDenied, Signer, Unavailable } from "../src/index.js";
import { connect, credential, Daemon, identity, never, newIdentity, SIGNED, save } from "./fakes.js";

const ORDER = { url: "https://shop.example/a", header: "challenge", requestId: "order-1" };
const failWith = (code: status) => () => Promise.reject({ code, details: "the daemon's words" });

test("a denial keeps its code, tag and request id", async (t) => {
  const daemon = await Daemon.start(t);
  daemon.authorize = () => ({ denied: { code: "PA_OVER_BUDGET", tag: "budget.agent", retryAt: 17 } });
  const expected = { name: "Denied", code: "PA_OVER_BUDGET", tag: "budget.agent", retryAt: 17, requestId: "order-1" };
  await assert.rejects(connect(t, daemon).authorize(ORDER), expected);
});

test("logging a payment does not show what can be spent", async (t) => {
  const payment = await connect(t, await Daemon.start(t)).authorize(ORDER);
  assert.equal(payment.headerValue, "spendable");
  assert.doesNotMatch(inspect(payment) + JSON.stringify(payment), /spendable/);
});

test("an empty maximum or an unclear price never reaches the signer", async (t) => {
  const daemon = await Daemon.start(t);
  const signer = connect(t, daemon);
  const terms = { network: "base", asset: "0x1", payee: "0x2", amount: "1" };
  for (const change of [{ maxAmount: " " }, { header: null }, { terms }]) {
    await assert.rejects(signer.authorize({ ...ORDER, ...change }), InvalidRequest);
  }
  await signer.authorize({ ...ORDER, maxAmount: 0 });
  assert.deepEqual(
    daemon.asked.map((request) => request.maxAmount),
    ["0"],
  );
});

test("a gateway's agents share one connection, which none of them can close", async (t) => {
  const daemon = await Daemon.start(t);
  const signer = connect(t, daemon);
  signer.forAgent("a").close();
  await Promise.all(["a", "b"].map((name) => signer.forAgent(name).authorize(ORDER)));
  assert.deepEqual(daemon.asked.map((request) => request.agent).sort(), ["a", "b"]);
  assert.equal(daemon.peers.size, 1);
  signer.close();
  await assert.rejects(signer.authorize(ORDER), /closed/);
});

test("replicas that are down or failing are passed over, under the same request id", async (t) => {
  const [down, failing, well] = [await Daemon.start(t), await Daemon.start(t), await Daemon.start(t)];
  down.stop();
  failing.authorize = failWith(status.UNAVAILABLE);
  const signer = connect(t, down, failing, well);
  await signer.authorize(ORDER);
  await signer.authorize({ ...ORDER, requestId: "order-2" });
  const ids = (daemon: Daemon) => daemon.asked.map((request) => request.requestId);
  assert.deepEqual([ids(failing), ids(well)], [["order-1"], ["order-1", "order-2"]]);
});

test("a hung replica does not hold a call, nor make its challenge look fresh", async (t) => {
  const [hung, well] = [await Daemon.start(t), await Daemon.start(t)];
  hung.authorize = hung.health = never;
  await connect(t, hung, well).authorize(ORDER);
  assert.equal(well.asked[0]?.requestId, "order-1");
  assert.ok(Number(well.asked[0]?.challenge?.ageMs) > 2000);
});

test("a replica that never shakes hands does not hold a call", async (t) => {
  const mute = createServer((socket) => t.after(() => socket.destroy()));
  await once(mute.listen(0, "127.0.0.1"), "listening");
  t.after(() => mute.close());
  const address = `127.0.0.1:${(mute.address() as AddressInfo).port}`;
  const payment = await connect(t, { address }, await Daemon.start(t)).authorize(ORDER);
  assert.equal(payment.receipt.paymentId, "payment-1");
});

test("waiting for a Ledger's button is not taken for a hang", async (t) => {
  const [waiting, other] = [await Daemon.start(t), await Daemon.start(t)];
  let checks = 0;
  waiting.authorize = () =>
    new Promise((press) => {
      waiting.health = () => (++checks === 3 ? press(SIGNED) : 0) ?? {};
    });
  await connect(t, waiting, other).authorize(ORDER);
  assert.deepEqual([checks, other.asked], [3, []]);
});

test("a refusal is not taken to another replica", async (t) => {
  const [first, second] = [await Daemon.start(t), await Daemon.start(t)];
  first.authorize = failWith(status.PERMISSION_DENIED);
  await assert.rejects(connect(t, first, second).authorize(ORDER), PermissionDenied);
  assert.deepEqual(second.asked, []);
});

test("an outage names the id to retry with, and ends with the daemon's return", async (t) => {
  const daemon = await Daemon.start(t);
  const signer = connect(t, daemon);
  daemon.stop();
  const expected = { name: "Unavailable", requestId: "order-1", message: /signerd serve.*same request id, "order-1"/ };
  await assert.rejects(signer.authorize(ORDER), expected);
  await daemon.listen();
  assert.equal((await signer.authorize(ORDER)).requestId, "order-1");
});

test("an aborted call is not taken to another replica", async (t) => {
  const [first, second] = [await Daemon.start(t), await Daemon.start(t)];
  const controller = new AbortController();
  first.authorize = () => {
    controller.abort();
    return never();
  };
  const call = connect(t, first, second).authorize({ ...ORDER, signal: controller.signal });
  await assert.rejects(call, { name: "AbortError" });
  assert.deepEqual(second.asked, []);
});

test("a server of another name or CA is told nothing", async (t) => {
  const daemon = await Daemon.start(t);
  for (const change of [{ server_name: "other" }, { ca: newIdentity().certificate }]) {
    await assert.rejects(Signer.fromFile(save(credential([daemon.address], change))).authorize(ORDER), Unavailable);
  }
  assert.deepEqual(daemon.asked, []);
});

test("a replaced credential is used at once, and a half-written one is not", async (t) => {
  const [old, fresh] = [await Daemon.start(t), await Daemon.start(t)];
  const path = save(credential([old.address]));
  const signer = Signer.fromFile(path);
  const warn = t.mock.method(process, "emitWarning", () => {});
  save(credential([fresh.address]).slice(0, 100), path);
  await signer.authorize(ORDER);
  save(credential([fresh.address]), path);
  await signer.authorize(ORDER);
  assert.deepEqual([old.asked.length, fresh.asked.length, warn.mock.callCount()], [1, 1, 1]);
});

test("a call that is overtaken by a renewal does not fail", async (t) => {
  const [old, fresh] = [await Daemon.start(t), await Daemon.start(t)];
  const path = save(credential([old.address]));
  old.authorize = () => {
    save(credential([fresh.address]), path);
    return failWith(status.UNAUTHENTICATED)();
  };
  await Signer.fromFile(path).authorize(ORDER);
  assert.equal(fresh.asked[0]?.requestId, "order-1");
});

test("SIGNERD_CREDENTIAL names the file, which may have a byte order mark", (t) => {
  t.after(() => delete process.env.SIGNERD_CREDENTIAL);
  process.env.SIGNERD_CREDENTIAL = "";
  assert.throws(() => Signer.fromFile(), /set SIGNERD_CREDENTIAL/);
  process.env.SIGNERD_CREDENTIAL = save(`\ufeff${credential(["127.0.0.1:1"])}\r\n`);
  assert.deepEqual(Signer.fromFile().agents, ["researcher"]);
});

test("a path that no shell has seen still starts at the home folder", () => {
  const path = save(credential(["127.0.0.1:1"]));
  assert.deepEqual(Signer.fromFile(`~/${relative(homedir(), path)}`).agents, ["researcher"]);
});

test("a bad credential is named, and never quoted", () => {
  const secret = identity.key.split("\n")[1] ?? "";
  const good = credential(["127.0.0.1:1"]);
  const cases: [string, RegExp][] = [
    [`${save("")}.missing`, /no such file/],
    [good, /content was given/],
    [save(`{"key": ${secret}}`), /not JSON/],
    [save("null"), /no "endpoints"/],
    [save(credential(["127.0.0.1:1"], { key: secret })), /"key" is not PEM/],
    [save(credential(["127.0.0.1:1"], { key: newIdentity().key })), /mismatch/],
    [save(good.padEnd(2_000_000)), /1 MB/],
  ];
  for (const [path, message] of cases) {
    const explains = (error: Error) => message.test(error.message) && !inspect(error).includes(secret.slice(0, 8));
    assert.throws(
      () => Signer.fromFile(path),
      (error) => error instanceof CredentialError && explains(error),
    );
  }
});
