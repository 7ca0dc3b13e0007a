// The package's public surface.

export * from "./errors.js";
export type { PaidResponse, PayingFetch, PayingRequestInit, PayOptions } from "./fetch.js";
export type {
  Budget,
  FreezeResponse,
  GetStatusResponse as Status,
  InspectResponse as Inspection,
  ListPaymentsResponse as PaymentsPage,
  Note,
  Offer,
  Pin,
  Receipt,
  Terms,
  TransferAuthorization,
} from "./gen/signerd/v1/signer.js";
export type { Payment, Settlement } from "./payment.js";
export type { ApprovalState, AuthorizeOptions, CallOptions, InspectOptions, Purchase } from "./signer.js";
export { Signer } from "./signer.js";
