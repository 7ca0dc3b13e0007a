// The state machine: takes one request through a 402 to one of the four outcomes. That is one try at a purchase. The
// signer says which purchase it is, and is told how the try ended.

import { randomUUID } from "node:crypto";
import { discard } from "./body.js";
import { type Calls, paymentOf } from "./calls.js";
import { watched } from "./delivery.js";
import {
  AlreadyDelivered,
  Denied,
  finallyRefused,
  InvalidRequest,
  isWalletBusy,
  PaymentUnconfirmed,
  Pending,
  PermissionDenied,
  SignerError,
  Unavailable,
  WalletEmpty,
} from "./errors.js";
import * as pb from "./gen/signerd/v1/signer.js";
import { follow, type Hop, PAYMENT_HEADERS, SIGN_IN_HEADER, send } from "./hop.js";
import { cookiesOf, idempotentId, identityOf, secretsOf } from "./identity.js";
import type { Job, Jobs, Payloads, Whose } from "./kept.js";
import type { AuthorizeOptions, Order } from "./options.js";
import { outcomeOf, type PaidResponse, paid, unpaid, unsupported } from "./outcome.js";
import { lacksFunds, type Outcome, type Payment, signatureHalves, wasCollected } from "./payment.js";
import type { SignInPins } from "./sign-in.js";
import { withoutBlobs, withoutSecrets } from "./text.js";
import { Span } from "./tracing.js";
import type { Ending, Tries, Try } from "./tries.js";
import {
  asksAgain,
  type Challenge,
  type Claim,
  isPageForPeople,
  readChallenge,
  readClaim,
  readMpp,
  readPollUrls,
} from "./x402.js";

export interface PayOptions extends Pick<AuthorizeOptions, "maxAmount" | "reason" | "labels" | "context"> {
  /** Names this purchase for good. Give one to make your own retries safe. */
  requestId?: string;
  /** Wait for a person instead of throwing Pending: `true` until the approval ends, or so many milliseconds. */
  waitForApproval?: boolean | number;
}

export interface Buyer extends Whose {
  calls: Calls;
  decide(order: Order, span: Span, thisTry: pb.Try): Promise<pb.AuthorizeResponse>;
  tries: Tries;
  payloads: Payloads;
  jobs: Jobs;
  signInPins: SignInPins;
}

const {
  TRY_ENDING_DELIVERED: DELIVERED,
  TRY_ENDING_REFUSED: REFUSED,
  TRY_ENDING_UNANSWERED: UNANSWERED,
  TRY_ENDING_UNDECIDED: UNDECIDED,
} = pb.TryEnding;

// A stale quote or an approval costs one challenge, and a seller that keeps changing its terms must not cost more.
const MAX_CHALLENGES = 4;
const MAX_REQUOTES = 2;
// The signer holds each call for five seconds before it says that the wallet is busy, so this is a minute.
const MAX_TURNS = 12;
const A_PERSONS_NO = ["PA_APPROVAL_DENIED", "PA_DEVICE_REJECTED"];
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
  /** The URL that the caller asked for. */
  readonly #firstUrl: URL;
  readonly #givenId?: string;
  /** From the first challenge on. */
  #try?: Try;
  #span?: Span;
  /** The signer's latest answer, which says what it knows of the purchase. */
  #answer?: pb.AuthorizeResponse;
  /** The job whose URL this is, if its challenge is still kept. */
  #job?: Job;
  /** Set once the seller may hold a signature. From then on, whatever is returned or thrown carries it. */
  #payment?: Payment;
  #claim?: Claim;
  /** Why the seller refused the latest request, if it did. */
  #said = "";
  #turnsMissed = 0;

  constructor(buyer: Buyer, hop: Hop, { requestId, waitForApproval, ...details }: PayOptions) {
    this.#buyer = buyer;
    this.#hop = hop;
    this.#signal = hop.init.signal ?? undefined;
    this.#firstUrl = hop.url;
    this.#givenId = requestId ?? undefined;
    this.#details = details;
    this.#waitUntil = performance.now() + (waitForApproval === true ? Infinity : Number(waitForApproval ?? 0));
  }

  async finish(): Promise<PaidResponse> {
    try {
      const response = await this.#buy();
      // A paid response ends its try by itself, once it is known whether the caller got it.
      if (!response.payment) await this.#end({ ending: response.status >= 500 ? UNANSWERED : UNDECIDED }, "not_paid");
      return response;
    } catch (error) {
      const explained = this.#explained(error);
      const unsure = this.#mayBePaid ? "unknown" : "not_paid";
      await this.#end({ ending: this.#endingOf(error) }, explained instanceof SignerError ? explained.outcome : unsure);
      throw explained;
    }
  }

  async #buy(): Promise<PaidResponse> {
    for (let round = 1; ; round++) {
      // 1. Ask without paying.
      let [challenge, response] = await this.#arrive(await send(this.#hop));
      if (PAYMENT_HEADERS.some((name) => this.#hop.headers.has(name))) return unpaid(response);
      // 2. Sign in, since the seller may admit a wallet that has paid before.
      if (challenge?.offersSignIn && round === 1) [challenge, response] = await this.#signIn(challenge, response);
      if (!challenge) return this.#payment ? this.#handOver(this.#payment, response) : this.#notForX402(response);
      discard(response);
      this.#said = challenge.said(this.#censor);
      // 3. Pay.
      this.#try ??= this.#begin(challenge);
      try {
        return await this.#pay(this.#try, challenge);
      } catch (error) {
        if (round === MAX_CHALLENGES) throw error;
        if (error instanceof AlreadyDelivered && this.#answer?.polls && this.#givenId === undefined) {
          // The job was paid for in full, so its URL has a price of its own.
          await this.#end({ ending: UNDECIDED, jobDone: true }, "delivered");
          this.#try = this.#span = this.#answer = this.#payment = this.#claim = undefined;
        } else if (!(await this.#worthAskingAgain(error))) throw error;
      }
    }
  }

  async #arrive(answer: Response): Promise<[Challenge | undefined, Response]> {
    const [hop, response] = await follow(this.#hop, answer);
    this.#hop = hop;
    const [isPage, unread] = await isPageForPeople(response);
    if (!isPage || PAYMENT_HEADERS.some((name) => hop.headers.has(name))) return readChallenge(unread);
    discard(unread);
    return readChallenge(await send(hop, { accept: "application/json" }));
  }

  /** A seller may repeat the request's secrets, and its payment. */
  readonly #censor = (text: string): string => {
    const [{ url, headers }, payment] = [this.#hop, this.#payment];
    const secrets = [...secretsOf(headers), ...(payment ? signatureHalves(payment) : [])];
    return withoutBlobs(withoutSecrets(text, [this.#firstUrl, url], secrets));
  };

  /** Whatever goes wrong with a sign-in, there is still the offer to pay. */
  async #signIn(challenge: Challenge, asked: Response): Promise<[Challenge | undefined, Response]> {
    const [hop, { calls, agent, signInPins }] = [this.#hop, this.#buyer];
    // No dialect of MCP has a place for the proof.
    if (hop.tool || hop.headers.has(SIGN_IN_HEADER)) return [challenge, asked];
    discard(asked);
    if (challenge.hasOffers && !(await signInPins.allow(calls, agent, hop.url, this.#signal)))
      return [challenge, asked];
    const proof = await calls
      .signIn({ ...challenge.received, url: hop.url, method: hop.method, signal: this.#signal })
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
    const order = { ...this.#order(), requestId: this.#givenId ?? randomUUID(), wwwAuthenticate };
    const answer = await this.#buyer.calls.authorize(order).catch((error) => error);
    return unsupported(response, answer instanceof Denied ? answer : new Denied(MPP_DENIAL));
  }

  /** Its id is the caller's, else that of an Idempotency-Key, else none. A poll is no purchase for a key to name. */
  #begin(challenge: Challenge): Try {
    const [{ tries, jobs, customer }, hop] = [this.#buyer, this.#hop];
    this.#job = jobs.polledBy(this.#buyer, hop, this.#givenId);
    const requestId = this.#givenId ?? (this.#job ? undefined : idempotentId(hop));
    const idFromKey = requestId !== this.#givenId;
    if (requestId === "") throw new InvalidRequest("`requestId` is empty. Give one, or leave the option out.");
    return tries.begin(
      // No error of this client has the id of a try that the signer did not see.
      {
        identity: identityOf(hop.headers),
        cookies: cookiesOf(hop.headers, challenge.headers),
        idFromKey,
        idFromTry: false,
      },
      customer,
      requestId,
    );
  }

  #order(): Order {
    const { url, method, tool, headers, body } = this.#hop;
    const requestBytes = url.href.length + [...headers].map(([name, value]) => `${name}: ${value}\r\n`).join("").length;
    return { ...this.#details, url, method, tool, requestBytes, bodyHash: body?.hash, signal: this.#signal };
  }

  async #sign(thisTry: Try, challenge: Challenge, requote: boolean): Promise<Payment> {
    const job = this.#job;
    const ask = () => this.#ask(thisTry, { ...challenge.received, ageMs: challenge.ageMs, requote });
    let answer = await ask();
    while (isWalletBusy(answer.denied) && this.#turnsMissed++ < MAX_TURNS) answer = await ask();
    // A poll's payment should echo its job's challenge. That is not sent first, since this may be no poll after all.
    const isPoll = answer.polls ? answer.requestId === job?.requestId : answer.denied?.code === "PA_CHALLENGE_INVALID";
    if (job && isPoll && !this.#buyer.payloads.has(answer.signed?.signature)) {
      answer = await this.#ask(thisTry, { ...job.challenge, requestId: job.requestId });
    }
    return paymentOf(answer, thisTry.requestId ?? "");
  }

  async #ask(thisTry: Try, price: Partial<Order>): Promise<pb.AuthorizeResponse> {
    const { tries, decide, agent, customer } = this.#buyer;
    this.#span ??= new Span(
      agent,
      customer,
      this.#hop.url,
      this.#hop.method,
      this.#hop.headers.get("traceparent") ?? "",
    );
    tries.tell(thisTry);
    tries.watch(thisTry);
    const order = { ...this.#order(), requestId: thisTry.requestId, ...price };
    const answer = await decide(order, this.#span, thisTry.fields).catch((error) => {
      // The signer would refuse its report too, and each Authorize that the report rides with.
      if (!(error instanceof InvalidRequest || error instanceof PermissionDenied))
        thisTry.known = thisTry.unanswered = true;
      throw error;
    });
    this.#answer = answer;
    thisTry.watched = answer.watched;
    thisTry.known ||= answer.watched || answer.signed !== undefined;
    // A denial may have recorded nothing. Its id would then pass for the caller's own, which no retry finds.
    if (thisTry.known || answer.polls) thisTry.requestId = answer.requestId || thisTry.requestId;
    return answer;
  }

  async #pay(thisTry: Try, first: Challenge): Promise<PaidResponse> {
    let [challenge, requote] = [first, false];
    const sign = () => this.#sign(thisTry, challenge, requote);
    let payment = await sign().catch((error) => {
      // An earlier try may have been refused with a new quote. The signer lets only the amount differ.
      if (!(error instanceof Denied && error.tag === "request.other_terms") || this.#answer?.polls) throw error;
      requote = true;
      return sign();
    });
    for (let requotes = 0; ; requotes++) {
      let response: Response;
      [payment, response] = await this.#deliver(thisTry, payment, challenge, sign);
      if (!asksAgain(response, payment)) return this.#collect(payment, response, challenge);
      const [next, refusal] = await readChallenge(response, payment);
      const mayRequote = requotes < MAX_REQUOTES && !this.#answer?.polls && !payment.delivered;
      const claimed = wasCollected(this.#claim?.settlement) || this.#claim?.settlement.pending;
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

  /** Sends the payment, and notes the seller's word on it for the signer. */
  async #deliver(
    thisTry: Try,
    signed: Payment,
    challenge: Challenge,
    sign: () => Promise<Payment>,
  ): Promise<[Payment, Response]> {
    let payment = signed;
    const sendPaid = () => {
      payment = this.#buyer.payloads.asFirstSent(payment);
      [this.#payment, this.#claim, this.#said] = [payment, undefined, ""];
      return send(this.#hop, { [payment.headerName]: payment.headerValue }, challenge.waitMs(payment.offerIndex));
    };
    const answer = await sendPaid().catch(async (error) => {
      // A seller may act on a request before it settles, so only one that changes nothing is sent again unasked.
      if (this.#signal?.aborted || (this.#hop.method !== "GET" && this.#hop.method !== "HEAD")) throw error;
      // Asking the signer again, rather than keeping the header, lets a freeze stop the second try.
      payment = await sign();
      return sendPaid();
    });
    const { headers } = this.#hop;
    // The caller's next request will have other values of the cookies that this answer has set.
    const lasting = cookiesOf(headers, answer.headers);
    thisTry.fields.cookies = thisTry.fields.cookies.filter((cookie) => lasting.includes(cookie));
    const [claim, response] = await readClaim(answer, payment, this.#censor);
    [this.#claim, this.#said] = [claim, claim?.said ?? ""];
    // A seller collects nothing after an error, and seldom says so. The wallet's next payment need not wait for it.
    const failed = payment.metered && response.status >= 400 && !wasCollected(claim?.settlement);
    if ((claim || failed) && !(payment.delivered && asksAgain(response, payment))) {
      thisTry.claim = pb.ReportSettlementRequest.fromPartial({
        ...claim?.discreet,
        ...(failed && { success: false }),
        paymentId: payment.receipt.paymentId,
      });
    }
    return [payment, response];
  }

  /** Follows the paid answer's redirects without the payment, and notes a job that it names. */
  async #collect(payment: Payment, answer: Response, challenge: Challenge): Promise<PaidResponse> {
    const [hop, last] = await follow(this.#hop, answer);
    if (last.status === 402) throw this.#askedAgain(payment, last);
    if (last.status !== 202 || hop.url.origin !== this.#hop.url.origin) return this.#handOver(payment, last);
    const [pollUrls, response] = await readPollUrls(last, hop.url);
    const job = { requestId: payment.requestId, challenge: challenge.received };
    if (pollUrls.length > 0) this.#buyer.jobs.keep(this.#buyer, this.#hop, pollUrls, job);
    return this.#handOver(payment, response, pollUrls);
  }

  /** Gives the caller the seller's answer. The try ends now, or with the body if the purchase depends on that. */
  async #handOver(payment: Payment, answer: Response, pollUrls: string[] = []): Promise<PaidResponse> {
    const { status, body, headers } = answer;
    const settlement = this.#claim?.settlement;
    const endings = { delivered: DELIVERED, refused: REFUSED, unknown: UNDECIDED, not_paid: UNDECIDED };
    const outcome = outcomeOf(status, settlement);
    const ending = status >= 500 ? UNANSWERED : endings[outcome];
    const finishes = ending === DELIVERED || ending === REFUSED;
    // A job that had settled before may repeat that in every answer, also while it is still running.
    const jobDone = finishes && status !== 202 && this.#answer?.polls && wasCollected(settlement) && !payment.delivered;
    // What a 202 sells is its URL, which the caller may poll without reading on.
    const isOver = !body || !finishes || pollUrls.length > 0;
    if (isOver) await this.#end({ ending, pollUrls, jobDone }, outcome);
    if (!body) return paid(answer, null, payment, settlement);
    const goods = watched(body, headers, {
      signal: this.#signal,
      ended: async (received, awaited) => {
        if (isOver) return;
        if (received) await this.#end({ ending, jobDone }, outcome, awaited);
        else await this.#end({ ending: UNANSWERED }, "unknown", awaited);
      },
      lost: (cause) => this.#explained(cause),
      idle: (idle) => Object.assign(this.#try ?? {}, { idle }),
    });
    return paid(answer, goods, payment, settlement);
  }

  /** Tells the signer how the try ended, and drops what was kept for a purchase that has ended with it. */
  async #end(report: Ending, outcome: Outcome, awaited = true): Promise<void> {
    this.#span?.end(outcome);
    const [{ tries, jobs, payloads }, payment] = [this.#buyer, this.#payment];
    const finishes = report.ending === DELIVERED || report.ending === REFUSED;
    const jobGoesOn = (this.#answer?.polls || report.pollUrls?.length) && !report.jobDone;
    if (payment && report.jobDone) jobs.forget(this.#buyer, payment.requestId);
    if (payment && (report.jobDone || (finishes && !jobGoesOn))) payloads.forget(payment);
    if (this.#try) await tries.end(this.#try, report, awaited ? this.#signal : AbortSignal.abort());
  }

  #askedAgain(payment: Payment, response: Response, requote?: Denied): PaymentUnconfirmed {
    const [{ origin }, settlement] = [this.#hop.url, this.#claim?.settlement];
    if (payment.delivered && this.#answer?.goodsReceived) return new AlreadyDelivered(origin, payment, { response });
    if (payment.delivered || wasCollected(settlement)) {
      return finallyRefused(`${origin} took the payment, and now answers it with ${response.status}`, payment, {
        response,
        settlement,
      });
    }
    const what = response.status === 402 ? "another 402" : "412, which it also says of one that it has collected";
    let why = `${origin} answered the payment with ${what}`;
    if (settlement?.pending) why = `${origin} has broadcast the payment, which is not confirmed yet`;
    if (requote) why += `, and its new price was denied (${requote.message.replace(/\.$/, "")})`;
    const Failure = lacksFunds(settlement) ? WalletEmpty : PaymentUnconfirmed;
    return new Failure(why, payment, { response, settlement, ...(requote && { cause: requote }) });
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

  /** The seller may hold a signature, from this try or from an earlier one whose goods never came. */
  get #mayBePaid(): boolean {
    return this.#payment !== undefined || Boolean(this.#answer?.signedBefore && !this.#answer.goodsReceived);
  }

  /** Some libraries retry whatever is thrown, so no error finishes a purchase that may be paid. */
  #endingOf(error: unknown): pb.TryEnding {
    if (error instanceof Denied && A_PERSONS_NO.includes(error.code) && !this.#mayBePaid) return REFUSED;
    return error instanceof SignerError && !(error instanceof Unavailable) ? UNDECIDED : UNANSWERED;
  }

  /** The error as the caller gets it: with the id to retry with, and never looking free to retry if it is not. */
  #explained(error: unknown): unknown {
    const [payment, settlement] = [this.#payment, this.#claim?.settlement];
    if (error instanceof SignerError) {
      const requestId =
        this.#try?.requestId ?? this.#givenId ?? (error instanceof Denied ? this.#answer?.requestId : undefined);
      if (this.#mayBePaid && error.outcome === "not_paid") error.outcome = "unknown";
      error.quoteSeller(this.#said);
      return Object.assign(error, { requestId }, payment && { payment });
    }
    const why = `The answer of ${this.#hop.url.origin} to the payment was lost`;
    return payment ? new PaymentUnconfirmed(why, payment, { cause: error, settlement }) : error;
  }
}
