import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import * as pb from "../src/gen/signerd/v1/signer.js";
import { Signer, type TaskOptions } from "../src/index.js";
import { connect, Daemon, save, seller } from "./fakes.js";

test("a task is a Signer that is reached where its opener is, and is closed once", async (t) => {
  const daemon = await Daemon.start(t);
  const options = { budget: 0.25, prices: { shop: { "GET /a": 0.02 } }, maxPayments: 0, taskId: "job-42" };
  const task = await connect(t, daemon).forAgent("a").openTask(options);
  const { url } = await seller(t);
  for (const worker of [task, Signer.fromFile(save(task.credential))]) {
    assert.equal((await worker.fetch(url)).outcome, "delivered");
  }
  assert.doesNotMatch(inspect(task, { depth: null }) + JSON.stringify(task), /BEGIN/);
  await task.close();
  await task[Symbol.asyncDispose]();
  const terms = { budget: "0.25", prices: { shop: { prices: { "GET /a": "0.02" } } }, maxPayments: 0 };
  assert.deepEqual(daemon.others, [
    pb.OpenTaskRequest.fromPartial({ agent: "a", taskId: "job-42", terms }),
    pb.CloseTaskRequest.fromPartial({ agent: "a", id: "task-1" }),
  ]);
});

test("no slip in a task's terms reads as no limit", async (t) => {
  const daemon = await Daemon.start(t);
  const signer = connect(t, daemon);
  const slips = [
    { max_payment: "0.01" },
    { maxPayment: "" },
    { payees: [] },
    { payees: "shop" },
    { prices: {} },
    { prices: { shop: {} } },
    { prices: { shop: "0.01" } },
    { maxPayments: -1 },
    { maxPayments: Number.NaN },
    { expiresAfter: 60 },
  ];
  for (const slip of slips) {
    const named = new RegExp(`InvalidRequest.*${Object.keys(slip)[0]}`);
    await assert.rejects(signer.openTask({ budget: "1", ...slip } as TaskOptions), named);
  }
  await assert.rejects(signer.closeTask(""), /InvalidRequest/);
  assert.deepEqual(daemon.others, []);
});

test("tasks are listed a page at a time, for the signer's own agent", async (t) => {
  const daemon = await Daemon.start(t);
  const signer = connect(t, daemon).forAgent("a");
  const first = await signer.listTasks({ pageSize: 1 });
  assert.equal(first.tasks[0]?.id, "task-1");
  await signer.listTasks({ pageToken: first.nextPageToken });
  assert.deepEqual(daemon.others, [
    pb.ListTasksRequest.fromPartial({ agent: "a", pageSize: 1, pageToken: "" }),
    pb.ListTasksRequest.fromPartial({ agent: "a", pageSize: 0, pageToken: "7" }),
  ]);
});

test("a freeze has one target, and an empty name does not mean everything", async (t) => {
  const daemon = await Daemon.start(t);
  const signer = connect(t, daemon);
  await assert.rejects(signer.freeze({ team: "" }), /InvalidRequest/);
  await assert.rejects(signer.forAgent("a").freeze({ team: "research" }), /InvalidRequest/);
  await signer.freeze({ team: "research" });
  assert.deepEqual(daemon.others, [pb.FreezeRequest.fromPartial({ team: "research" })]);
});
