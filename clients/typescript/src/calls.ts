// The signer's calls, as methods. `Signer` adds the paying fetch and tasks.

import type { Connection } from "./connection.js";
import type { Method } from "./endpoint.js";
import { Denied, InvalidRequest, Pending, SignerError, Unavailable } from "./errors.js";
import * as pb from "./gen/signerd/v1/signer.js";
import {
  type AuthorizeOptions,
  type CallOptions,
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
import type { Tries } from "./tries.js";

const TIMEOUT_MS = 30_000;
// A key on a Ledger waits up to five minutes for its button.
const AUTHORIZE_TIMEOUT_MS = 330_000;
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
  if (!signed?.eip3009 || !signed.receipt) throw new SignerError(UNKNOWN_ANSWER);
  const { eip3009: authorization, receipt, ...rest } = signed;
  return hideSecrets({ ...rest, requestId, authorization, receipt });
}

function unixTime(): number {
  return Math.floor(Date.now() / 1000);
}

export class Calls {
  readonly #connection: Connection;
  readonly #agent: string;
  readonly #tries: Tries;

  protected constructor(connection: Connection, agent: string, tries: Tries) {
    this.#connection = connection;
    this.#agent = agent;
    this.#tries = tries;
  }

  /** Signs one purchase, or throws Denied or Pending. */
  async authorize(options: AuthorizeOptions): Promise<Payment> {
    try {
      return paymentOf(await this.decide(options), options.requestId);
    } catch (error) {
      throw error instanceof SignerError ? Object.assign(error, { requestId: options.requestId }) : error;
    }
  }

  /** The signer's answer to Authorize, as it came. */
  protected async decide(options: Order, thisTry?: pb.Try): Promise<pb.AuthorizeResponse> {
    const { requestId, reason, labels, context, signal, timeoutMs = AUTHORIZE_TIMEOUT_MS } = options;
    requireStrings({ requestId, reason, context });
    requireStrings(labels ?? {}, "labels.");
    const purchase = purchaseFields(options);
    const reports = this.#tries.riding();
    const fields = () => ({ ...purchase(), reason, labels, context, thisTry, reports, callerTime: unixTime() });
    try {
      const answer = await this.call(pb.SignerService.authorize, pb.AuthorizeRequest, fields, { signal, timeoutMs });
      this.#tries.acknowledge(reports);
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
    const fields = () => ({ url: options.url.toString(), challenge: challengeFields(options), callerTime: unixTime() });
    const { signed, denied } = await this.call(pb.SignerService.signIn, pb.SignInRequest, fields, options);
    if (denied) throw new Denied(denied);
    if (!signed) throw new SignerError(UNKNOWN_ANSWER);
    return Object.defineProperty(signed, "headerValue", { enumerable: false });
  }

  /** The agent's address, limits, pins and what is left of its budgets. */
  status(options: CallOptions = {}): Promise<pb.GetStatusResponse> {
    return this.call(pb.SignerService.getStatus, pb.GetStatusRequest, () => ({}), options);
  }

  /** One page of the agent's payments, newest first. */
  payments(options: PageOptions = {}): Promise<pb.ListPaymentsResponse> {
    return this.call(pb.SignerService.listPayments, pb.ListPaymentsRequest, () => ({ ...options }), options);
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
    return this.call(pb.SignerService.listTasks, pb.ListTasksRequest, () => ({ ...options }), options);
  }

  /** Ends a task and those below it. `id` is the signer's, or the `taskId` that this caller gave it. */
  async closeTask(id: string, options: CallOptions = {}): Promise<pb.CloseTaskResponse> {
    // To the signer, no id means the caller's own task.
    if (!id) throw new InvalidRequest("closeTask() needs a task's id.");
    return this.call(pb.SignerService.closeTask, pb.CloseTaskRequest, () => ({ id }), options);
  }

  /**
   * Stops signing until an operator unfreezes: for a `team` or a `payee`, else for the agent of `forAgent`, else for all
   * that the credential covers. A task's freeze only closes that task.
   */
  async freeze(options: FreezeOptions = {}): Promise<pb.FreezeResponse> {
    const { reason, team, payee } = options;
    if (team === "" || payee === "" || [this.#agent, team, payee].filter(Boolean).length > 1) {
      throw new InvalidRequest("freeze() takes at most one name: the agent of forAgent(), a `team` or a `payee`.");
    }
    return this.call(pb.SignerService.freeze, pb.FreezeRequest, () => ({ reason, team, payee }), options);
  }

  protected call<Request, Answer>(
    method: Method<Request, Answer>,
    kind: pb.MessageFns<Request>,
    fields: () => pb.DeepPartial<NoInfer<Request>> & object,
    { signal, timeoutMs = TIMEOUT_MS }: CallOptions,
  ): Promise<Answer> {
    const request = () => kind.fromPartial(Object.assign(fields(), { agent: this.#agent || undefined }));
    return this.#connection.call(method, request, timeoutMs, signal);
  }
}
