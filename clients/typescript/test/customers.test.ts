import assert from "node:assert/strict";
import { test } from "node:test";
import * as pb from "../src/gen/signerd/v1/signer.js";
import type { CustomerOptions, PaymentsOptions } from "../src/index.js";
import { base64, connect, Daemon, SIGNED, seller } from "./fakes.js";

test("a customer's Signer names it in each call and report, and reaches no other", async (t) => {
  const daemon = await Daemon.start(t);
  const gateway = connect(t, daemon);
  const acme = gateway.forCustomer("acme").forAgent("a");
  gateway.forCustomer("bolt").close();
  assert.equal(daemon.peers.size, 0);
  await (await acme.fetch((await seller(t)).url)).text();
  await acme.payments({ month: "2027-01", since: "2027-01-05", until: new Date(1799107260_000), labels: { a: "b" } });
  await (await acme.openTask({ budget: "1" })).close();
  await acme.freeze();
  assert.deepEqual(daemon.others[0], {
    ...pb.ListPaymentsRequest.create({ agent: "a", customer: "acme", month: "2027-01", labels: { a: "b" } }),
    sinceDay: "2027-01-05",
    until: 1799107260,
  });
  const sent = [...daemon.asked, ...daemon.tries, ...daemon.others] as { customer: string }[];
  assert.deepEqual(
    sent.map(({ customer }) => customer),
    Array(6).fill("acme"),
  );
  assert.throws(() => acme.forCustomer("bolt"), /PermissionDenied/);
  await assert.rejects(acme.setCustomer("acme", { budgets: { month: 9 } }), /PermissionDenied/);
  await assert.rejects(acme.listCustomers(), /PermissionDenied/);
});

test("one customer's job is not another's", async (t) => {
  const daemon = await Daemon.start(t);
  const gateway = connect(t, daemon);
  const challenge = (path?: string) => base64({ x402Version: 2, accepts: [], path });
  const { url } = await seller(t, ({ payment, path }, response) =>
    payment
      ? response.writeHead(202, { location: "/job" }).end()
      : response.writeHead(402, { "payment-required": challenge(path) }).end(),
  );
  const signerd = { requestId: "order-1" };
  await gateway.forCustomer("acme").fetch(`${url}/start`, { signerd });
  daemon.authorize = () => ({ signed: { ...SIGNED.signed, signature: `${daemon.asked.length}` }, polls: true });
  const echoed = async (name: string) => {
    await gateway.forCustomer(name).fetch(`${url}/job`, { signerd });
    return daemon.asked.at(-1)?.challenge?.header;
  };
  assert.deepEqual([await echoed("bolt"), await echoed("acme")], [challenge("/job"), challenge("/start")]);
});

test("a signer that ignores the customer gets nothing sent", async (t) => {
  const daemon = await Daemon.start(t);
  daemon.authorize = () => ({ ...SIGNED, customer: "" });
  const { url, seen } = await seller(t);
  await assert.rejects(connect(t, daemon).forCustomer("acme").fetch(url), /knows no customers/);
  assert.equal(seen.length, 1);
});

test("no slip reads as every customer, every payment or no limit", async (t) => {
  const daemon = await Daemon.start(t);
  const gateway = connect(t, daemon);
  for (const name of ["", undefined, 7, "a\nb", "x".repeat(201)]) {
    assert.throws(() => gateway.forCustomer(name as string), /InvalidRequest.*customer's name/);
  }
  const named = (slip: object) => new RegExp(`InvalidRequest.*${Object.keys(slip)[0]}`);
  const budgets = ["100", new Map([["month", "1"]]), { month: "" }, { month: undefined }];
  for (const slip of [...budgets.map((budgets) => ({ budgets })), { budget: "1" }, { active: "false" }]) {
    await assert.rejects(gateway.setCustomer("acme", slip as CustomerOptions), named(slip));
  }
  const times = ["2027-02-30", "2027-01-05T09:00", Date.now(), new Date("never")].map((since) => ({ since }));
  for (const slip of [...times, { customer: "acme" }, { month: "" }, { labels: { job: undefined } }]) {
    await assert.rejects(gateway.payments(slip as PaymentsOptions), named(slip));
  }
  assert.equal(daemon.peers.size, 0);
});

test("a bill is whole or an error", async (t) => {
  const daemon = await Daemon.start(t);
  const gateway = connect(t, daemon);
  daemon.bill = [{ lines: [{ spent: "1" }, { spent: "2" }] }, { lines: [{ spent: "3" }] }];
  await assert.rejects(gateway.spending(), /Unavailable.*before its total/);
  daemon.bill.push({ total: { spent: "6" }, month: "2027-01" });
  const { lines, total, month } = await gateway.spending({ by: ["customer"] });
  assert.deepEqual([lines.map(({ spent }) => spent), total?.spent, month], [["1", "2", "3"], "6", "2027-01"]);
});
