// Signer: the object that an agent holds, with the signer's calls as methods.

import { createHash } from "node:crypto";
import { Connection } from "./connection.js";
import { locate } from "./credential.js";
import type { Method } from "./endpoint.js";
import { Denied, InvalidRequest, Pending, SignerError, Unavailable } from "./errors.js";
import { type PayingFetch, payingFetch } from "./fetch.js";
import * as pb from "./gen/signerd/v1/signer.js";
import { hideSecrets, type Payment, type Settlement } from "./payment.js";

const TIMEOUT_MS = 30_000;
// A key on a Ledger waits up to five minutes for its button.
const AUTHORIZE_TIMEOUT_MS = 330_000;

const APPROVAL_STATES = {
  [pb.ApprovalState.APPROVAL_STATE_APPROVED]: "approved",
  [pb.ApprovalState.APPROVAL_STATE_DENIED]: "denied",
  [pb.ApprovalState.APPROVAL_STATE_EXPIRED]: "expired",
  [pb.ApprovalState.APPROVAL_STATE_USED]: "used",
} as const;

export type ApprovalState = "pending" | "approved" | "denied" | "expired" | "used";

export interface CallOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
}

/** What is bought. Give the 402's `header` and `body`, or plain `terms`. */
export interface Purchase {
  /** Names this purchase for good: one id is paid at most once. */
  requestId: string;
  /** The URL that answered 402, after redirects. */
  url: string | URL;
  /** The 402's PAYMENT-REQUIRED header, if it had one. */
  header?: string | null;
  /** The 402's body. */
  body?: Uint8Array | string;
  /** How long ago the 402 arrived. */
  ageMs?: number;
  terms?: pb.Terms;
  /** The request's method, GET if left out. */
  method?: string;
  /** The request's body. Only its hash goes to the signer. */
  requestBody?: Uint8Array | string;
  /** The caller's own maximum in the policy's currency, such as "0.05". */
  maxAmount?: string | number;
}

export interface AuthorizeOptions extends Purchase, CallOptions {
  /** For whoever approves or audits. */
  reason?: string;
  /** For statements. */
  labels?: Record<string, string>;
  /** What the agent read before it chose to pay, for reviewers. */
  context?: string;
}

export interface InspectOptions extends Partial<Purchase>, CallOptions {
  /** Instead of a challenge: the value of a payment header, signed by anyone. */
  paymentHeader?: string;
}

export class Signer {
  readonly #connection: Connection;
  readonly #agent: string;

  /** Like the global `fetch`, but it pays x402 challenges. It can be passed around on its own. */
  readonly fetch: PayingFetch = payingFetch(this);

  private constructor(connection: Connection, agent: string) {
    this.#connection = connection;
    this.#agent = agent;
  }

  /** Reads the credential at `path`, else at $SIGNERD_CREDENTIAL, and again whenever the file is replaced. */
  static fromFile(path?: string | URL): Signer {
    return new Signer(new Connection(locate(path)), "");
  }

  /** The agents that the credential names. */
  get agents(): readonly string[] {
    return this.#connection.agents;
  }

  /** The same channel, speaking for one of a gateway's agents. Closing the result leaves the channel open. */
  forAgent(name: string): Signer {
    if (!name) throw new InvalidRequest("forAgent() needs an agent's name.");
    return new Signer(this.#connection, name);
  }

  /** Signs one purchase, or throws Denied or Pending. */
  async authorize(options: AuthorizeOptions): Promise<Payment> {
    const { requestId, reason, labels, context, signal, timeoutMs = AUTHORIZE_TIMEOUT_MS } = options;
    try {
      requireStrings({ requestId, reason, context });
      requireStrings(labels ?? {}, "labels.");
      const purchase = purchaseFields(options);
      const { signed, pending, denied } = await this.#call(
        pb.SignerService.authorize,
        pb.AuthorizeRequest,
        () => ({ ...purchase(), reason, labels, context }),
        { signal, timeoutMs },
      );
      if (denied) throw new Denied(denied);
      if (pending) throw new Pending(pending);
      if (!signed?.eip3009 || !signed.receipt) {
        throw new SignerError("The signer's answer is of an unknown kind. Upgrade signerd-client.");
      }
      const { eip3009: authorization, receipt, ...rest } = signed;
      return hideSecrets({ ...rest, requestId, authorization, receipt });
    } catch (error) {
      if (error instanceof SignerError) error.requestId = requestId;
      if (error instanceof Unavailable) {
        error.message += ` The outcome is unknown: retry with the same request id, ${JSON.stringify(requestId)}.`;
      }
      throw error;
    }
  }

  /** What `authorize` would answer now, with the decoded offers. It signs nothing, and a denial is not thrown. */
  async inspect(options: InspectOptions): Promise<pb.InspectResponse> {
    return this.#call(pb.SignerService.inspect, pb.InspectRequest, purchaseFields(options), options);
  }

  /** The agent's address, limits, pins and what is left of its budgets. */
  status(options: CallOptions = {}): Promise<pb.GetStatusResponse> {
    return this.#call(pb.SignerService.getStatus, pb.GetStatusRequest, () => ({}), options);
  }

  /** One page of the agent's payments, newest first. */
  payments(options: CallOptions & { pageSize?: number; pageToken?: string } = {}): Promise<pb.ListPaymentsResponse> {
    return this.#call(pb.SignerService.listPayments, pb.ListPaymentsRequest, () => ({ ...options }), options);
  }

  /** Waits until the approval is answered or expires. It is still "pending" only if `timeoutMs` passed first. */
  async waitForApproval(approvalId: string, options: CallOptions = {}): Promise<ApprovalState> {
    const end = performance.now() + (options.timeoutMs ?? Number.POSITIVE_INFINITY);
    do {
      const timeoutSeconds = Math.ceil(Math.max(0, Math.min(60, (end - performance.now()) / 1000)));
      const { state } = await this.#call(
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
    const fields = () => ({ ...settlement, paymentId });
    await this.#call(pb.SignerService.reportSettlement, pb.ReportSettlementRequest, fields, options);
  }

  /** Stops signing until an operator unfreezes: for the agent of `forAgent`, else for all that the credential covers. */
  freeze(options: CallOptions & { reason?: string } = {}): Promise<pb.FreezeResponse> {
    return this.#call(pb.SignerService.freeze, pb.FreezeRequest, () => ({ reason: options.reason }), options);
  }

  /** Closes the channel once the calls on it are over. An idle one does not keep Node running. */
  close(): void {
    if (!this.#agent) this.#connection.close();
  }

  #call<Request, Answer>(
    method: Method<Request, Answer>,
    kind: pb.MessageFns<Request>,
    fields: () => pb.DeepPartial<NoInfer<Request>> & object,
    { signal, timeoutMs = TIMEOUT_MS }: CallOptions,
  ): Promise<Answer> {
    const request = () => kind.fromPartial(Object.assign(fields(), { agent: this.#agent || undefined }));
    return this.#connection.call(method, request, timeoutMs, signal);
  }
}

/** Any object would be sent as "[object Object]": one id for all purchases, or a context that no reviewer can read. */
function requireStrings(values: object, prefix = ""): void {
  for (const [name, value] of Object.entries(values)) {
    if (typeof (value ?? "") !== "string") throw new InvalidRequest(`\`${prefix}${name}\` must be a string.`);
  }
}

/** The fields that Authorize and Inspect share. The challenge keeps ageing until the result is called. */
function purchaseFields(options: InspectOptions) {
  const { requestId, url, method, header, body, terms, paymentHeader, requestBody, maxAmount, ageMs = 0 } = options;
  const hasChallenge = Boolean(header) || body !== undefined;
  if ([hasChallenge, terms, paymentHeader].filter(Boolean).length !== 1) {
    throw new InvalidRequest("Give either the 402's `header` and `body`, or plain `terms`.");
  }
  if (String(maxAmount).trim() === "") {
    // An empty environment variable must not lift the caller's maximum.
    throw new InvalidRequest('`maxAmount` is empty. Give a decimal such as "0.05", or leave it out.');
  }
  const received = performance.now() - Math.max(0, ageMs);
  const challenge = header ? { header } : { body: Buffer.from(body ?? "") };
  const bodyHash = requestBody?.length ? createHash("sha256").update(requestBody).digest("hex") : "";
  return () => ({
    requestId,
    url: url?.toString(),
    method,
    bodyHash,
    maxAmount: maxAmount?.toString(),
    terms,
    paymentHeader,
    challenge: hasChallenge ? { ...challenge, ageMs: Math.round(performance.now() - received) } : undefined,
  });
}
