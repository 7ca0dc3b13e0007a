// The state machine: takes one request through a 402 to one of the four outcomes, under one request id.

import { randomUUID } from "node:crypto";
import { discard } from "./body.js";
import type { Calls } from "./calls.js";
import { AlreadyDelivered, Denied, finallyRefused, PaymentUnconfirmed, Pending, SignerError } from "./errors.js";
import { follow, type Hop, PAYMENT_HEADERS, SIGN_IN_HEADER, send } from "./hop.js";
import { idempotentId, type Job, type Memory, requestKey } from "./memory.js";
import type { AuthorizeOptions } from "./options.js";
import { type PaidResponse, paid, unpaid, unsupported } from "./outcome.js";
import type { Payment, Settlement } from "./payment.js";
import { type Challenge, readChallenge, readMpp, readPollUrls, readSettlement } from "./x402.js";

export interface PayOptions extends Pick<AuthorizeOptions, "maxAmount" | "reason" | "labels" | "context"> {
  /** Names this purchase for good. Give one to make your own retries safe. */
  requestId?: string;
  /** Wait for a person instead of throwing Pending: `true` until the approval ends, or so many milliseconds. */
  waitForApproval?: boolean | number;
}

export interface Buyer {
  calls: Calls;
  agent: string;
  memory: Memory;
}

// A stale quote or an approval costs one challenge, and a seller that keeps changing its terms must not cost more.
const MAX_CHALLENGES = 4;
const MAX_REQUOTES = 2;
// How long a purchase is continued if the signer's answer was lost, so that its signature's end is not known.
const UNANSWERED_SECONDS = 300;
const ENDS_A_HOLD = ["PA_APPROVAL_DENIED", "PA_APPROVAL_EXPIRED", "PA_REPLAY_DETECTED", "PA_ALREADY_PAID"];
const REPORT_TIMEOUT_MS = 5000;
// For when the signer is away.
const MPP_DENIAL = {
  code: "PA_SCHEME_NOT_SUPPORTED",
  tag: "offer.scheme",
  message: "This is for sale by MPP, which signerd does not sign.",
  retryAt: 0,
  transaction: "",
};

export class PurchaseRun {
  readonly #buyer: Buyer;
  readonly #details: Omit<PayOptions, "requestId" | "waitForApproval">;
  readonly #waitUntil: number;
  readonly #signal?: AbortSignal;
  /** The request that was answered last, until a payment is sent with it. */
  #hop: Hop;
  readonly #givenId?: string;
  #requestId?: string;
  /** Where to remember it for a retry, until that has been done. */
  #memoryKey?: string;
  /** An earlier call began it, and did not get the goods. */
  #continued = false;
  /** When its approval ends, if it has been held. */
  #heldUntil?: number;
  #job?: Job;
  /** Set once the seller may hold a signature. From then on, whatever is returned or thrown carries it. */
  #payment?: Payment;
  #firstSignatureEnds?: number;
  #settlement?: Settlement;

  constructor(buyer: Buyer, hop: Hop, { requestId, waitForApproval, ...details }: PayOptions) {
    this.#buyer = buyer;
    this.#hop = hop;
    this.#signal = hop.init.signal ?? undefined;
    this.#requestId = this.#givenId = requestId ?? undefined;
    this.#details = details;
    this.#waitUntil = performance.now() + (waitForApproval === true ? Infinity : Number(waitForApproval ?? 0));
  }

  async finish(): Promise<PaidResponse> {
    try {
      return await this.#buy();
    } catch (error) {
      throw this.#failed(error);
    }
  }

  async #buy(): Promise<PaidResponse> {
    let requestId: string | undefined;
    for (let round = 1; ; round++) {
      // 1. Ask without paying.
      let [challenge, response] = await this.#arrive(await send(this.#hop));
      if (PAYMENT_HEADERS.some((name) => this.#hop.headers.has(name))) return unpaid(response);
      // 2. Sign in, since the seller may admit a wallet that has paid before.
      if (challenge?.offersSignIn && round === 1) [challenge, response] = await this.#signIn(challenge, response);
      if (!challenge) return this.#payment ? this.#end(this.#payment, response) : this.#notForX402(response);
      discard(response);
      // 3. Pay.
      requestId ??= this.#identify();
      try {
        return await this.#pay(challenge, requestId);
      } catch (error) {
        if (error instanceof Pending) this.#heldUntil = error.expiresAt;
        if (round === MAX_CHALLENGES) throw error;
        if (error instanceof AlreadyDelivered && this.#job && this.#givenId === undefined) {
          // The job was paid for in full, so its URL has a price of its own.
          this.#job.over = true;
          requestId = this.#requestId = this.#payment = this.#settlement = undefined;
        } else if (!(await this.#worthAskingAgain(error))) throw error;
      }
    }
  }

  async #arrive(answer: Response): Promise<[Challenge | undefined, Response]> {
    const [hop, response] = await follow(this.#hop, answer);
    this.#hop = hop;
    return readChallenge(response);
  }

  /** Whatever goes wrong with a sign-in, there is still the offer to pay. */
  async #signIn(challenge: Challenge, asked: Response): Promise<[Challenge | undefined, Response]> {
    const hop = this.#hop;
    if (hop.headers.has(SIGN_IN_HEADER)) return [challenge, asked];
    discard(asked);
    const proof = await this.#buyer.calls
      .signIn({ ...challenge.received, url: hop.url, signal: this.#signal })
      .catch((error) => {
        if (!(error instanceof SignerError && challenge.hasOffers)) throw error;
      });
    if (!proof) return [challenge, asked];
    const [next, response] = await this.#arrive(await send(hop, { [proof.headerName]: proof.headerValue }));
    if (next || !challenge.hasOffers || ![401, 402, 403].includes(response.status)) return [next, response];
    this.#hop = hop;
    return [challenge, response];
  }

  /** The signer is asked about MPP only so that it names the method and counts what was missed. */
  async #notForX402(response: Response): Promise<PaidResponse> {
    const wwwAuthenticate = readMpp(response);
    if (!wwwAuthenticate) return unpaid(response);
    const order = { ...this.#order(this.#requestId ?? randomUUID()), wwwAuthenticate, signal: this.#signal };
    const answer = await this.#buyer.calls.authorize(order).catch((error) => error);
    return unsupported(response, answer instanceof Denied ? answer : new Denied(MPP_DENIAL));
  }

  /** The caller's id, else that of a polled job, of an Idempotency-Key or of an unfinished purchase, else a new one. */
  #identify(): string {
    const { memory, agent } = this.#buyer;
    this.#job = memory.job(agent, this.#hop, this.#requestId);
    this.#requestId ??= this.#job?.order.requestId ?? idempotentId(this.#hop);
    this.#memoryKey = requestKey(agent, this.#hop);
    const earlier = memory.take(this.#memoryKey, this.#requestId);
    this.#continued = earlier !== undefined && !earlier.held;
    this.#heldUntil = earlier?.held ? earlier.until : undefined;
    this.#payment = earlier?.payment;
    this.#firstSignatureEnds = earlier?.payment && earlier.until;
    this.#requestId ??= earlier?.requestId ?? randomUUID();
    return this.#requestId;
  }

  #order(requestId: string): AuthorizeOptions {
    const { url, method, body } = this.#hop;
    return { ...this.#details, requestId, url, method, bodyHash: body?.hash };
  }

  /** A poll is paid by the purchase that began its job. */
  #sign(challenge: Challenge, requestId: string, requote: boolean): Promise<Payment> {
    const order = this.#job?.order ?? {
      ...this.#order(requestId),
      ...challenge.received,
      ageMs: challenge.ageMs,
      requote,
    };
    return this.#buyer.calls.authorize({ ...order, signal: this.#signal });
  }

  async #pay(first: Challenge, requestId: string): Promise<PaidResponse> {
    let [challenge, requote] = [first, false];
    const sign = () => this.#sign(challenge, requestId, requote);
    let payment = await sign().catch((error) => {
      // An earlier call may have been refused with a new quote. The signer lets only the amount differ.
      if (!(error instanceof Denied && error.tag === "request.other_terms") || this.#job) throw error;
      requote = true;
      return sign();
    });
    for (let requotes = 0; ; requotes++) {
      let response: Response;
      [payment, response] = await this.#deliver(payment, challenge, sign);
      if (response.status !== 402) {
        return this.#collect(payment, response, { ...this.#order(requestId), ...challenge.received, requote });
      }
      const [next, refusal] = await readChallenge(response);
      const mayRequote = requotes < MAX_REQUOTES && !this.#job && !payment.delivered;
      const claimed = this.#settlement?.success || this.#settlement?.pending;
      if (!mayRequote || claimed || !next?.quotesOtherThan(payment.authorization.value)) {
        throw this.#askedAgain(payment, refusal);
      }
      [challenge, requote] = [next, true];
      const refused = payment;
      payment = await sign().catch((error) => {
        if (error instanceof Denied && error.outcome === "not_paid") throw this.#askedAgain(refused, refusal, error);
        discard(refusal);
        throw error;
      });
      discard(refusal);
    }
  }

  /** Sends the payment, and passes the seller's word on it to the signer. */
  async #deliver(signed: Payment, challenge: Challenge, sign: () => Promise<Payment>): Promise<[Payment, Response]> {
    let payment = signed;
    const sendPaid = () => {
      [this.#payment, this.#settlement] = [payment, undefined];
      this.#firstSignatureEnds ??= payment.authorization.validBefore;
      return send(this.#hop, { [payment.headerName]: payment.headerValue }, challenge.waitMs(payment.offerIndex));
    };
    const answer = await sendPaid().catch(async (error) => {
      // A seller may act on a request before it settles, so only one that changes nothing is sent again unasked.
      if (this.#hop.method !== "GET" && this.#hop.method !== "HEAD") throw error;
      // Asking the signer again, rather than keeping the header, lets a freeze stop the second try.
      payment = await sign();
      return sendPaid();
    });
    const [settlement, response] = await readSettlement(answer);
    this.#settlement = settlement;
    if (settlement && !(payment.delivered && response.status === 402)) {
      // The report frees nothing, so its failure must not cost the caller what was bought.
      const limits = { timeoutMs: REPORT_TIMEOUT_MS, signal: this.#signal };
      await this.#buyer.calls.reportSettlement(payment.receipt.paymentId, settlement, limits).catch(() => {});
    }
    return [payment, response];
  }

  /** Follows the paid answer's redirects without the payment, and notes a job that it names. */
  async #collect(payment: Payment, answer: Response, order: AuthorizeOptions): Promise<PaidResponse> {
    let [hop, response] = await follow(this.#hop, answer);
    if (response.status === 402) throw this.#askedAgain(payment, response);
    const job = this.#job ?? { order: { ...order, context: undefined }, over: false };
    job.over ||= response.status !== 202 && Boolean(this.#settlement?.success);
    if (response.status === 202 && hop.url.origin === this.#hop.url.origin) {
      let urls: string[];
      [urls, response] = await readPollUrls(response, hop.url);
      this.#buyer.memory.keepJob(this.#buyer.agent, this.#hop, urls, job);
    }
    return this.#end(payment, response);
  }

  #end(payment: Payment, answer: Response): PaidResponse {
    const response = paid(answer, payment, this.#settlement, (cause) => this.#failed(cause));
    if (response.outcome === "unknown" || response.status >= 500) this.#remember();
    return response;
  }

  #askedAgain(payment: Payment, response: Response, requote?: Denied): PaymentUnconfirmed {
    const [{ origin }, settlement] = [this.#hop.url, this.#settlement];
    if (payment.delivered && !this.#continued) return new AlreadyDelivered(origin, payment, { response });
    if (payment.delivered || settlement?.success) {
      return finallyRefused(`${origin} took the payment, and now answers it with 402`, payment, {
        response,
        settlement,
      });
    }
    let why = `${origin} answered the payment with another 402`;
    if (settlement?.error) why += `, saying ${JSON.stringify(settlement.error)}`;
    if (settlement?.pending) why = `${origin} has broadcast the payment, which is not confirmed yet`;
    if (requote) why += `, and its new price was denied (${requote.message.replace(/\.$/, "")})`;
    return new PaymentUnconfirmed(why, payment, { response, settlement, ...(requote && { cause: requote }) });
  }

  async #worthAskingAgain(error: unknown): Promise<boolean> {
    if (error instanceof Denied) return error.code === "PA_QUOTE_EXPIRED";
    const timeoutMs = this.#waitUntil - performance.now();
    if (!(error instanceof Pending && timeoutMs > 0)) return false;
    const state = await this.#buyer.calls.waitForApproval(error.approvalId, { timeoutMs, signal: this.#signal });
    if (state !== "expired") return state !== "pending";
    // Asking again could queue a new approval, and wait for that one too.
    const message = `Approval ${error.approvalId} ended before the payment was made.`;
    throw new Denied({ code: "PA_APPROVAL_EXPIRED", tag: "approval.expired", message, retryAt: 0, transaction: "" });
  }

  /** Some libraries retry whatever is thrown, so every failure after a payment is remembered. */
  #failed(error: unknown): unknown {
    const payment = this.#payment;
    const mayBeSigned = payment !== undefined || this.#continued;
    const outcome = error instanceof SignerError ? error.outcome : undefined;
    if (outcome === "unknown" || (mayBeSigned && outcome !== "delivered")) this.#remember();
    else if (!mayBeSigned && !(error instanceof Denied && ENDS_A_HOLD.includes(error.code))) this.#rememberHold();
    if (error instanceof SignerError) {
      if (mayBeSigned && error.outcome === "not_paid") error.outcome = "unknown";
      return Object.assign(error, { requestId: this.#requestId }, payment && { payment });
    }
    const why = `The answer of ${this.#hop.url.origin} to the payment was lost`;
    return payment ? new PaymentUnconfirmed(why, payment, { cause: error, settlement: this.#settlement }) : error;
  }

  /** An approval is for a request id, so under a new one the same request would be held again. */
  #rememberHold(): void {
    const [key, requestId, until] = [this.#memoryKey, this.#requestId, this.#heldUntil];
    if (!key || !requestId || !until || this.#givenId !== undefined || idempotentId(this.#hop)) return;
    this.#buyer.memory.keep(key, { requestId, held: true, until });
  }

  #remember(): void {
    if (this.#memoryKey === undefined || this.#requestId === undefined) return;
    const until = this.#firstSignatureEnds ?? Date.now() / 1000 + UNANSWERED_SECONDS;
    this.#buyer.memory.keep(this.#memoryKey, { requestId: this.#requestId, payment: this.#payment, until });
    // A 5xx whose body then breaks off is still one purchase.
    this.#memoryKey = undefined;
  }
}
