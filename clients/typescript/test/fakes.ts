// A scripted signer and a scripted seller on loopback. The real ones are met by tests/e2e/test_typescript.py.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type handleUnaryCall, Server, ServerCredentials, type ServerWritableStream } from "@grpc/grpc-js";
import * as pb from "../src/gen/signerd/v1/signer.js";
import { Signer } from "../src/index.js";

const folder = mkdtempSync(join(tmpdir(), "signerd-"));
process.on("exit", () => rmSync(folder, { recursive: true }));
let files = 0;
// Many tests here fail by hanging, and Node 18, which Debian 12 ships, has no flag for a time limit.
setTimeout(() => process.exit(1), 300_000).unref();

export const never = () => new Promise<never>(() => {});

/** The first true value of `condition()`. */
export async function eventually<T>(condition: () => T): Promise<T> {
  for (const end = Date.now() + 20_000; Date.now() < end; await sleep(10)) if (condition()) return condition();
  throw new Error(`This never held: ${condition}`);
}

/** Where Node keeps the dispatcher of its fetch, once that has run. */
export function dispatcherKey(): symbol {
  const latest = Symbol.for("undici.globalDispatcher.2");
  return latest in globalThis ? latest : Symbol.for("undici.globalDispatcher.1");
}

export const base64 = (value: unknown) => Buffer.from(JSON.stringify(value)).toString("base64");

/** A self-signed certificate for the name "signerd", which serves as CA, server and client. */
export function newIdentity() {
  const [key, certificate] = [join(folder, `${files++}`), join(folder, `${files++}`)];
  const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=signerd";
  execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", certificate], { stdio: "pipe" });
  return { key: readFileSync(key, "utf8"), certificate: readFileSync(certificate, "utf8") };
}

export const identity = newIdentity();

export function credential(endpoints: string[], changes: object = {}): string {
  const fields = { endpoints, server_name: "signerd", agents: ["researcher"], ca: identity.certificate, ...identity };
  return JSON.stringify({ ...fields, ...changes });
}

export function save(content: string, path = join(folder, `${files++}.credential`)): string {
  writeFileSync(`${path}.new`, content);
  renameSync(`${path}.new`, path);
  return path;
}

export function connect(t: TestContext, ...daemons: { address: string }[]): Signer {
  const signer = Signer.fromFile(save(credential(daemons.map((daemon) => daemon.address))));
  t.after(() => signer.close());
  return signer;
}

export const SIGNED = {
  signed: {
    eip3009: { value: "10000", validBefore: Math.floor(Date.now() / 1000) + 600 },
    signature: "0xspendable",
    paymentJson: '{"spendable":true}',
    headerName: "PAYMENT-SIGNATURE",
    headerValue: "spendable",
    receipt: { paymentId: "payment-1" },
  },
};

type Answer<T> = pb.DeepPartial<T> | Promise<pb.DeepPartial<T>>;

export class Daemon {
  address = "";
  readonly asked: pb.AuthorizeRequest[] = [];
  readonly tries: pb.TryReport[] = [];
  readonly kept: pb.KeepTriesRequest[] = [];
  readonly peers = new Set<string>();
  authorize: (request: pb.AuthorizeRequest) => Answer<pb.AuthorizeResponse> = () => SIGNED;
  waitForApproval: () => Answer<pb.WaitForApprovalResponse> = never;
  signIn: () => Answer<pb.SignInResponse> = () => ({ signed: { headerName: "SIGN-IN-WITH-X", headerValue: "proof" } });
  status: () => Answer<pb.GetStatusResponse> = () => Promise.reject({ code: 7, details: "no status" });
  bill: pb.DeepPartial<pb.SpendingResponse>[] = [];
  /** The requests of the task calls, ListPayments and Freeze. */
  readonly others: unknown[] = [];
  report: () => object = () => ({});
  keep: () => object = never;
  health: () => unknown = () => ({});
  #server?: Server;

  /** The sellers' claims. */
  get reports(): pb.ReportSettlementRequest[] {
    return this.tries.flatMap((report) => report.settlement ?? []);
  }

  static async start(t: TestContext): Promise<Daemon> {
    const daemon = new Daemon();
    await daemon.listen();
    t.after(() => daemon.stop());
    return daemon;
  }

  async listen(): Promise<void> {
    const server = new Server();
    this.#server = server;
    const handle =
      <Request, T>(kind: pb.MessageFns<T>, script: (request: Request) => unknown): handleUnaryCall<Request, T> =>
      async (call, done) => {
        this.peers.add(call.getPeer());
        try {
          done(null, kind.fromPartial((await script(call.request)) as pb.DeepPartial<T>));
        } catch (error) {
          done(error as Error);
        }
      };
    const noting = <T>(kind: pb.MessageFns<T>, answer: (request: { customer: string }) => object = () => ({})) =>
      handle(kind, (request: { customer: string }) => this.others.push(request) && answer(request));
    server.addService(pb.SignerService, {
      signIn: handle(pb.SignInResponse, () => this.signIn()),
      getStatus: handle(pb.GetStatusResponse, () => this.status()),
      openTask: noting(pb.OpenTaskResponse, ({ customer }) => ({
        task: { id: "task-1", customer },
        credential: credential(["unreachable:1"]),
      })),
      closeTask: noting(pb.CloseTaskResponse),
      listTasks: noting(pb.ListTasksResponse, () => ({ tasks: [{ id: "task-1" }], nextPageToken: "7" })),
      listPayments: noting(pb.ListPaymentsResponse),
      spending: (call: ServerWritableStream<pb.SpendingRequest, pb.SpendingResponse>) => {
        for (const part of this.bill) call.write(pb.SpendingResponse.fromPartial(part));
        call.end();
      },
      freeze: noting(pb.FreezeResponse),
      authorize: handle(pb.AuthorizeResponse, async (request: pb.AuthorizeRequest) => {
        this.asked.push(request);
        const answer = await this.authorize(request);
        const { requestId, thisTry, customer } = request;
        return { requestId: requestId || thisTry?.id, customer, watched: !answer.denied, ...answer };
      }),
      reportTries: handle(pb.ReportTriesResponse, (request: pb.ReportTriesRequest) => {
        this.tries.push(...request.reports);
        return this.report();
      }),
      keepTries: handle(pb.KeepTriesResponse, (request: pb.KeepTriesRequest) => this.kept.push(request) && this.keep()),
      waitForApproval: handle(pb.WaitForApprovalResponse, () => this.waitForApproval()),
    });
    const check = handle(pb.ReportSettlementResponse, () => this.health());
    server.register("/grpc.health.v1.Health/Check", check, () => Buffer.alloc(0), Object, "unary");
    const [chain, key] = [Buffer.from(identity.certificate), Buffer.from(identity.key)];
    const tls = ServerCredentials.createSsl(chain, [{ cert_chain: chain, private_key: key }], true);
    const port = await new Promise((resolve, reject) => {
      server.bindAsync(this.address || "127.0.0.1:0", tls, (error, port) => (error ? reject(error) : resolve(port)));
    });
    this.address = `127.0.0.1:${port}`;
  }

  stop(): void {
    this.#server?.forceShutdown();
  }
}

export interface Seen {
  method?: string;
  path?: string;
  headers: IncomingHttpHeaders;
  body: string;
  payment?: string | string[];
}

export type Script = (seen: Seen, response: ServerResponse) => unknown;

export const CHALLENGE = base64({ x402Version: 2, accepts: [] });
export const SETTLED = { "payment-response": base64({ success: true, transaction: "0xabc" }) };
export const sell: Script = (_, response) => response.writeHead(200, SETTLED).end("goods");

/** Asks for payment, and leaves a request that has one to `paid`. */
export function paywall(paid: Script = sell): Script {
  return (seen, response) =>
    seen.payment ? paid(seen, response) : response.writeHead(402, { "payment-required": CHALLENGE }).end("{}");
}

export async function seller(t: TestContext, script: Script = paywall()) {
  const seen: Seen[] = [];
  const server = createServer(async (request, response) => {
    const { method, url: path, headers } = request;
    const body = Buffer.concat(await request.toArray()).toString();
    const one = { method, path, headers, body, payment: headers["payment-signature"] };
    seen.push(one);
    script(one, response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections();
  });
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, seen };
}
