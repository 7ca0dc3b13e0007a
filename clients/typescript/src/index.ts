// The package's public surface.

export type { ApprovalState } from "./calls.js";
export type { CustomerOptions, CustomersOptions, Moment, PaymentsOptions, SpendingOptions } from "./customers.js";
export {
  AlreadyDelivered,
  CredentialError,
  Denied,
  InvalidRequest,
  NotFound,
  PaymentUnconfirmed,
  Pending,
  PermissionDenied,
  SignerError,
  Throttled,
  Unauthenticated,
  Unavailable,
  WalletEmpty,
} from "./errors.js";
export type { PayingFetch, PayingRequestInit } from "./fetch.js";
export type {
  Budget,
  CatalogPayee,
  CatalogRoute,
  CloseTaskResponse as ClosedTask,
  Customer,
  FreezeResponse,
  GetCatalogResponse as Catalog,
  GetStatusResponse as Status,
  InspectResponse as Inspection,
  ListCustomersResponse as CustomersPage,
  ListPaymentsResponse as PaymentsPage,
  ListTasksResponse as TasksPage,
  Metered,
  Note,
  Offer,
  Pin,
  Receipt,
  RouteInput,
  SignedIn,
  SpendingLine,
  SpendingResponse as Spending,
  Task as TaskState,
  Terms,
  TransferAuthorization,
} from "./gen/signerd/v1/signer.js";
export type {
  AuthorizeOptions,
  CallOptions,
  CatalogOptions,
  FreezeOptions,
  InspectOptions,
  PageOptions,
  Purchase,
  SignInOptions,
} from "./options.js";
export type { PaidResponse } from "./outcome.js";
export type { Outcome, Payment, Settlement } from "./payment.js";
export type { PayOptions } from "./purchase.js";
export { Signer, Task } from "./signer.js";
export type { TaskOptions } from "./task-terms.js";
export type { PaidTool, ToolCall } from "./tools.js";
