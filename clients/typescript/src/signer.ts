// Signer, the object that an agent holds, and Task, a Signer for one job.

import { randomUUID } from "node:crypto";
import { Calls } from "./calls.js";
import { Connection } from "./connection.js";
import { inFile, inText, ofTask } from "./credential.js";
import { customerName } from "./customers.js";
import { InvalidRequest } from "./errors.js";
import { type PayingFetch, payingFetch } from "./fetch.js";
import * as pb from "./gen/signerd/v1/signer.js";
import type { Fetch } from "./hop.js";
import { Jobs, Payloads } from "./kept.js";
import { globalFetch } from "./node-fetch.js";
import type { CallOptions } from "./options.js";
import type { Buyer, PayOptions } from "./purchase.js";
import { SignInPins } from "./sign-in.js";
import { type TaskOptions, taskFields } from "./task-terms.js";
import { type PaidTool, payForTool, type ToolCall } from "./tools.js";
import { Tries } from "./tries.js";

/** What the Signers on one connection share. To the signer they are one client. Nothing here is for each customer. */
class Client {
  readonly payloads = new Payloads();
  readonly jobs = new Jobs();
  readonly signInPins = new SignInPins();
  readonly #connection: Connection;
  readonly #id = randomUUID();
  readonly #tries = new Map<string, Tries>();

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  triesOf(agent: string): Tries {
    const tries = this.#tries.get(agent) ?? new Tries(this.#connection, agent, this.#id);
    this.#tries.set(agent, tries);
    return tries;
  }
}

export class Signer extends Calls {
  readonly #connection: Connection;
  readonly #agent: string;
  readonly #customer: string;
  readonly #client: Client;
  readonly #buyer: Buyer;

  /** Like the global `fetch`, but it pays x402 challenges. It can be passed around on its own. */
  readonly fetch: PayingFetch;

  protected constructor(connection: Connection, agent = "", customer = "", client = new Client(connection)) {
    const tries = client.triesOf(agent);
    super(connection, agent, customer, tries);
    this.#connection = connection;
    this.#agent = agent;
    this.#customer = customer;
    this.#client = client;
    const { payloads, jobs, signInPins } = client;
    this.#buyer = {
      calls: this,
      decide: (order, span, thisTry) => this.decide(order, span, thisTry),
      agent,
      customer,
      tries,
      payloads,
      jobs,
      signInPins,
    };
    this.fetch = payingFetch(this.#buyer, globalFetch);
  }

  /** Reads the credential at `path`, else at $SIGNERD_CREDENTIAL, and again whenever the file is replaced. */
  static fromFile(path?: string | URL): Signer {
    return new Signer(new Connection(inFile(path)));
  }

  /** The agents that the credential names. */
  get agents(): readonly string[] {
    return this.#connection.agents;
  }

  /** The same channel, speaking for one of a gateway's agents. Closing the result leaves the channel open. */
  forAgent(name: string): Signer {
    if (!name) throw new InvalidRequest("forAgent() needs an agent's name.");
    return new Signer(this.#connection, name, this.#customer, this.#client);
  }

  /** The same channel, paying for one customer. It makes no call, keeps nothing, and need not be closed. */
  forCustomer(name: string): Signer {
    if (customerName(name) !== this.#customer) this.requireGateway("names another");
    return new Signer(this.#connection, this.#agent, name, this.#client);
  }

  /** A paying fetch that sends through your own, with `defaults` as options of every payment. */
  wrapFetch(fetch: Fetch, defaults: Omit<PayOptions, "requestId"> = {}): PayingFetch {
    return payingFetch(this.#buyer, fetch, defaults);
  }

  /** Calls a tool of the MCP server at `url`, and pays if it asks. `send` makes one call with your MCP client. */
  callTool<Result>(
    url: string | URL,
    call: ToolCall,
    send: (call: ToolCall) => Promise<Result>,
    options: PayOptions = {},
  ): Promise<PaidTool<Result>> {
    return payForTool(this.#buyer, url, call, send, options);
  }

  /** Opens a task, which can only narrow what this Signer may do. Do so before its worker reads a stranger's text. */
  async openTask(options: TaskOptions): Promise<Task> {
    const fields = taskFields(options);
    const opened = await this.call(pb.SignerService.openTask, pb.OpenTaskRequest, () => ({ ...fields }), options);
    this.requireCustomer(opened.task?.customer);
    const id = opened.task?.id ?? "";
    return new Task(this, id, ofTask(opened.credential, id, this.#connection.endpoints));
  }

  /** Closes the channel once the calls on it are over. An idle one does not keep Node running. */
  close(): void {
    if (!(this.#agent || this.#customer)) this.#connection.close();
  }
}

export class Task extends Signer {
  /** The signer's name for it. */
  readonly id: string;
  readonly #opener: Signer;
  readonly #connection: Connection;
  readonly #credential: string;
  #closed?: pb.CloseTaskResponse;

  /** Tasks come from `Signer.openTask`. */
  constructor(opener: Signer, id: string, credential: string) {
    const connection = new Connection(inText(credential));
    super(connection);
    this.id = id;
    this.#opener = opener;
    this.#connection = connection;
    this.#credential = credential;
  }

  /** The text of an ordinary credential file, for the worker. Logging the task does not show it. */
  get credential(): string {
    return this.#credential;
  }

  /** Ends the task and those below it, and says what they spent and can still spend. */
  override async close(options: CallOptions = {}): Promise<pb.CloseTaskResponse> {
    this.#connection.release();
    // The task's own credential stops working when its time is up.
    this.#closed ??= await this.#opener.closeTask(this.id, options);
    return this.#closed;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }
}
