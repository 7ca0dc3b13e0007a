import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { context, SpanStatusCode, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { connect, Daemon, paywall, type Script, SIGNED, seller } from "./fakes.js";

const PRICED = { signed: { ...SIGNED.signed, cost: "0.01", currency: "USD" } };

function tracing(t: TestContext) {
  const exporter = new InMemorySpanExporter();
  trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  t.after(() => {
    trace.disable();
    context.disable();
  });
  return exporter;
}

test("a purchase's span is a child of the caller's and holds no secret, and the signer gets its trace id", async (t) => {
  const daemon = await Daemon.start(t);
  daemon.authorize = () => PRICED;
  const acme = connect(t, daemon).forCustomer("acme");
  const { url } = await seller(t);
  const buy = async () => (await acme.fetch(`${url}/secret?key=secret`, { signerd: { requestId: "secret" } })).text();
  await buy();
  const exporter = tracing(t);
  const job = await trace.getTracer("test").startActiveSpan("job", (job) => buy().then(() => job.spanContext()));
  const [span, ...others] = exporter.getFinishedSpans();
  assert.deepEqual([span?.name, span?.parentSpanContext?.spanId, others], ["signerd.purchase", job.spanId, []]);
  assert.deepEqual(span?.attributes, {
    "http.request.method": "GET",
    "server.address": "127.0.0.1",
    "signerd.customer": "acme",
    "signerd.outcome": "delivered",
    "signerd.cost": "0.01",
    "signerd.currency": "USD",
    "signerd.payment_id": "payment-1",
    "signerd.signed_before": false,
  });
  assert.deepEqual(
    daemon.asked.map(({ traceId }) => traceId),
    ["", job.traceId],
  );
});

test("a span has the outcome that the caller got", async (t) => {
  const daemon = await Daemon.start(t);
  const [signer, exporter] = [connect(t, daemon), tracing(t)];
  const told = async (answer: ReturnType<Daemon["authorize"]>, script?: Script) => {
    exporter.reset();
    daemon.authorize = () => answer;
    const { url } = await seller(t, script);
    await signer
      .fetch(url)
      .then((response) => response.text())
      .catch(() => {});
    return exporter
      .getFinishedSpans()
      .flatMap(({ attributes, status }) => [
        ...["outcome", "cost", "tag"].map((name) => attributes[`signerd.${name}`]),
        status.code === SpanStatusCode.ERROR,
      ]);
  };
  const refuse = paywall((_, response) => response.writeHead(404).end("no"));
  const cut = paywall((_, response) => response.writeHead(200).write("half", () => response.destroy()));
  assert.deepEqual(await told({ denied: { tag: "budget.agent" } }), ["not_paid", undefined, "budget.agent", true]);
  assert.deepEqual(await told({ pending: { holds: [{ tag: "held" }] } }), ["not_paid", undefined, "held", false]);
  assert.deepEqual(await told(PRICED, refuse), ["refused", "0.01", undefined, true]);
  assert.deepEqual(await told(PRICED, cut), ["unknown", "0.01", undefined, true]);
  assert.deepEqual(await told(PRICED, (_, response) => response.end("free")), []);
});
