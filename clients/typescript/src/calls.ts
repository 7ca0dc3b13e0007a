// The signer's calls, as methods. `Signer` adds the paying fetch and tasks.

import type { Connection } from "./connection.js";
import {
  type CustomerOptions,
  type CustomersOptions,
  customerFields,
  customersFields,
  type PaymentsOptions,
  paymentsFields,
  type SpendingOptions,
  spendingFields,
} from "./customers.js";
import type { Method } from "./endpoint.js";
import { Denied, InvalidRequest, Pending, PermissionDenied, SignerError, Unavailable } from "./errors.js";
import * as pb from "./gen/signerd/v1/signer.js";
import {
  type AuthorizeOptions,
  type CallOptions,
  type CatalogOptions,
  challengeFields,
  type FreezeOptions,
  type InspectOptions,
  type Order,
  type PageOptions,
  purchaseFields,
  requireStrings,
  type SignInOptions,
} from "./options.js";
import { hideSecrets, type Payment, type Settlement } from "./payment.js";
import { withoutSecrets } from "./text.js";
import { Span } from "./tracing.js";
import type { Tries } from "./tries.js";

const TIMEOUT_MS = 30_000;
// A key on a Ledger waits up to five minutes for its button.
const AUTHORIZE_TIMEOUT_MS = 330_000;
const SPENDING_TIMEOUT_MS = 300_000;
const UNKNOWN_ANSWER = "The signer's answer is of an unknown kind. Upgrade signerd-client.";

const APPROVAL_STATES = {
  [pb.ApprovalState.APPROVAL_STATE_APPROVED]: "approved",
  [pb.ApprovalState.APPROVAL_STATE_DENIED]: "denied",
  [pb.ApprovalState.APPROVAL_STATE_EXPIRED]: "expired",
  [pb.ApprovalState.APPROVAL_STATE_USED]: "used",
} as const;

export type ApprovalState = "pending" | "approved" | "denied" | "expired" | "used";

/** The payment in an answer of Authorize. Throws Denied or Pending. */
export function paymentOf({ signed, pending, denied }: pb.AuthorizeResponse, requestId: string): Payment {
  if (denied) throw new Denied(denied);
  if (pending) throw new Pending(pending);
  if (!signed) throw new SignerError(UNKNOWN_ANSWER);
  const { eip3009, upto, receipt, ...rest } = signed;
  const authorization = eip3009 ?? upto;
  if (!authorization || !receipt) throw new SignerError(UNKNOWN_ANSWER);
  return hideSecrets({ ...rest, requestId, authorization, receipt });
}

const SPENDING: Method<pb.SpendingRequest, pb.SpendingResponse> = {
  ...pb.SignerService.spending,
  join: (parts) => ({ ...(parts.at(-1) ?? pb.SpendingResponse.create()), lines: parts.flatMap(({ lines }) => lines) }),
};

function unixTime(): number {
  return Math.floor(Date.now() / 1000);
}

export class Calls {
  readonly #connection: Connection;
  readonly #agent: string;
  readonly #customer: string;
  readonly #tries: Tries;

  protected constructor(connection: Connection, agent: string, customer: string, tries: Tries) {
    this.#connection = connection;
    this.#agent = agent;
    this.#customer = customer;
    this.#tries = tries;
  }

  /** Signs one purchase, or throws Denied or Pending. */
  async authorize(options: AuthorizeOptions): Promise<Payment> {
    const span = new Span(this.#agent, this.#customer, options.url, options.method);
    try {
      const payment = paymentOf(await this.decide(options, span), options.requestId);
      span.end("unknown", true);
      return payment;
    } catch (error) {
      span.end(error instanceof SignerError ? error.outcome : "unknown");
      throw error instanceof SignerError ? Object.assign(error, { requestId: options.requestId }) : error;
    }
  }

  /** The signer's answer to Authorize, as it came. */
  protected async decide(options: Order, span: Span, thisTry?: pb.Try): Promise<pb.AuthorizeResponse> {
    const { requestId, reason, labels, context, signal, timeoutMs = AUTHORIZE_TIMEOUT_MS } = options;
    requireStrings({ requestId, reason, context });
    requireStrings(labels ?? {}, "labels.");
    const purchase = purchaseFields(options);
    const reports = this.#tries.riding();
    const details = { reason, labels, context, thisTry, reports, traceId: span.traceId };
    const fields = () => ({ ...purchase(), ...details, callerTime: unixTime() });
    try {
      const answer = await this.call(pb.SignerService.authorize, pb.AuthorizeRequest, fields, { signal, timeoutMs });
      this.#tries.acknowledge(reports);
      if (answer.signed) this.requireCustomer(answer.customer);
      span.decided(answer);
      return answer;
    } catch (error) {
      if (error instanceof Unavailable) {
        error.outcome = "unknown";
        error.message += requestId
          ? ` The outcome is unknown: retry with the same request id, ${JSON.stringify(requestId)}.`
          : " The outcome is unknown: send the same request again, with no request id.";
      }
      throw error;
    }
  }

  /** What `authorize` would answer now, with the decoded offers. It signs nothing, and a denial is not thrown. */
  async inspect(options: InspectOptions): Promise<pb.InspectResponse> {
    return this.call(pb.SignerService.inspect, pb.InspectRequest, purchaseFields(options), options);
  }

  /** Answers a 402's sign-in-with-x, or throws Denied. Send the header to the origin of `url`, and to no other. */
  async signIn(options: SignInOptions): Promise<pb.SignedIn> {
    const route = { url: options.url.toString(), method: options.method, tool: options.tool };
    const fields = () => ({ ...route, challenge: challengeFields(options), callerTime: unixTime() });
    const { signed, denied } = await this.call(pb.SignerService.signIn, pb.SignInRequest, fields, options);
    if (denied) throw new Denied(denied);
    if (!signed) throw new SignerError(UNKNOWN_ANSWER);
    return Object.defineProperty(signed, "headerValue", { enumerable: false });
  }

  /** The agent's address, limits, pins and what is left of its budgets. */
  status(options: CallOptions = {}): Promise<pb.GetStatusResponse> {
    return this.call(pb.SignerService.getStatus, pb.GetStatusRequest, () => ({}), options);
  }

  /** One page of what this caller may buy now: payees, routes, highest prices, inputs, and what is left. */
  async catalog(options: CatalogOptions = {}): Promise<pb.GetCatalogResponse> {
    // A string has a method `search`, and would be taken for options.
    if (typeof options !== "object") throw new InvalidRequest('catalog() takes options, as in { search: "weather" }.');
    const { search, payee, pageToken } = options;
    requireStrings({ search, payee, pageToken });
    return this.call(pb.SignerService.getCatalog, pb.GetCatalogRequest, () => ({ search, payee, pageToken }), options);
  }

  /** One page of payments, newest first. Give the same filters for each page. */
  async payments(options: PaymentsOptions = {}): Promise<pb.ListPaymentsResponse> {
    const fields = paymentsFields(options);
    return this.call(pb.SignerService.listPayments, pb.ListPaymentsRequest, () => ({ ...fields }), options);
  }

  /** A month's `lines` and `total`, as `signerd statement --by` has them. */
  async spending(options: SpendingOptions = {}): Promise<pb.SpendingResponse> {
    const [fields, { signal, timeoutMs = SPENDING_TIMEOUT_MS }] = [spendingFields(options), options];
    const answer = await this.call(SPENDING, pb.SpendingRequest, () => ({ ...fields }), { signal, timeoutMs });
    if (!answer.total) throw new Unavailable("The signer's answer ended before its total. Ask again.");
    return answer;
  }

  /** Makes a customer or changes its terms, within the policy's ceiling. It gives no budget back. */
  async setCustomer(name: string, options: CustomerOptions = {}): Promise<pb.Customer> {
    this.requireGateway("sets terms");
    const fields = customerFields(name, options);
    const answer = await this.call(pb.SignerService.setCustomer, pb.SetCustomerRequest, () => ({ ...fields }), options);
    if (!answer.customer) throw new SignerError(UNKNOWN_ANSWER);
    return answer.customer;
  }

  /** One page of the agent's customers, newest first, with what each has spent and has left. */
  async listCustomers(options: CustomersOptions = {}): Promise<pb.ListCustomersResponse> {
    this.requireGateway("lists them");
    const fields = customersFields(options);
    return this.call(pb.SignerService.listCustomers, pb.ListCustomersRequest, () => ({ ...fields }), options);
  }

  /** Waits until the approval is answered or expires. It is still "pending" only if `timeoutMs` passed first. */
  async waitForApproval(approvalId: string, options: CallOptions = {}): Promise<ApprovalState> {
    const end = performance.now() + (options.timeoutMs ?? Number.POSITIVE_INFINITY);
    do {
      const timeoutSeconds = Math.ceil(Math.max(0, Math.min(60, (end - performance.now()) / 1000)));
      const { state } = await this.call(
        pb.SignerService.waitForApproval,
        pb.WaitForApprovalRequest,
        () => ({ approvalId, timeoutSeconds }),
        { signal: options.signal, timeoutMs: timeoutSeconds * 1000 + TIMEOUT_MS },
      );
      if (state in APPROVAL_STATES) return APPROVAL_STATES[state as keyof typeof APPROVAL_STATES];
    } while (performance.now() < end);
    return "pending";
  }

  /** Notes what the seller answered to a payment. It frees no budget. */
  async reportSettlement(paymentId: string, settlement: Partial<Settlement>, options: CallOptions = {}): Promise<void> {
    const fields = () => ({ ...settlement, error: withoutSecrets(settlement.error ?? ""), paymentId });
    await this.call(pb.SignerService.reportSettlement, pb.ReportSettlementRequest, fields, options);
  }

  /** One page of the open tasks, newest first. A task sees itself and those below it. */
  listTasks(options: PageOptions = {}): Promise<pb.ListTasksResponse> {
    const { pageSize, pageToken } = options;
    return this.call(pb.SignerService.listTasks, pb.ListTasksRequest, () => ({ pageSize, pageToken }), options);
  }

  /** Ends a task and those below it. `id` is the signer's, or the `taskId` that this caller gave it. */
  async closeTask(id: string, options: CallOptions = {}): Promise<pb.CloseTaskResponse> {
    // To the signer, no id means the caller's own task.
    if (!id) throw new InvalidRequest("closeTask() needs a task's id.");
    return this.call(pb.SignerService.closeTask, pb.CloseTaskRequest, () => ({ id }), options);
  }

  /**
   * Stops signing until an operator unfreezes: for a `team` or a `payee`, else for the customer of `forCustomer`, else
   * for the agent of `forAgent`, else for all that the credential covers. A task's freeze only closes that task.
   */
  async freeze(options: FreezeOptions = {}): Promise<pb.FreezeResponse> {
    const { reason, team, payee } = options;
    if (team === "" || payee === "" || [this.#agent || this.#customer, team, payee].filter(Boolean).length > 1) {
      throw new InvalidRequest(
        "freeze() takes at most one name: that of forAgent() or forCustomer(), a `team` or a `payee`.",
      );
    }
    return this.call(pb.SignerService.freeze, pb.FreezeRequest, () => ({ reason, team, payee }), options);
  }

  /** Code that is handed one customer's Signer does not reach another through it. */
  protected requireGateway(doing: string): void {
    if (this.#customer) throw new PermissionDenied(`This Signer is for one customer. Only the gateway's own ${doing}.`);
  }

  protected requireCustomer(answered = ""): void {
    if (this.#customer && answered !== this.#customer) {
      throw new SignerError("This signer knows no customers, so it would not keep their limits. Upgrade signerd.");
    }
  }

  protected call<Request, Answer>(
    method: Method<Request, Answer>,
    kind: pb.MessageFns<Request>,
    fields: () => pb.DeepPartial<NoInfer<Request>> & object,
    { signal, timeoutMs = TIMEOUT_MS }: CallOptions,
  ): Promise<Answer> {
    const buyer = { agent: this.#agent || undefined, ...(this.#customer && { customer: this.#customer }) };
    const request = () => kind.fromPartial(Object.assign(fields(), buyer));
    return this.#connection.call(method, request, timeoutMs, signal);
  }
}
