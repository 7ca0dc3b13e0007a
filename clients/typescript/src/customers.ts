// What a gateway writes about its customers and asks about their payments. No slip may read as "all" or "no limit".

import { InvalidRequest } from "./errors.js";
import type * as pb from "./gen/signerd/v1/signer.js";
import { type CallOptions, decimal, type PageOptions, refuseUnknown, requireStrings } from "./options.js";

/** What is left out stays as it is. */
export interface CustomerOptions extends CallOptions {
  /** Such as `{ month: "100" }`. They replace those that were set before, and with `{}` the policy's apply again. */
  budgets?: Record<string, string | number>;
  /** With false, nothing more is signed for it or its tasks. */
  active?: boolean;
  /** For its later payments. They replace those that were set before. */
  labels?: Record<string, string>;
}

export interface CustomersOptions extends PageOptions {
  /** With 80, only those that are near a limit. A page before the last may then be short, or empty. */
  minUsedPercent?: number;
}

/** A Date, Unix seconds, a day in the policy's time zone such as "2027-01-05", or a time with its zone. */
export type Moment = Date | number | string;

export interface PaymentsOptions extends PageOptions {
  /** Such as "2027-01", in the policy's time zone. */
  month?: string;
  since?: Moment;
  /** It is not included. */
  until?: Moment;
  /** A task's `id` or `taskId`. It covers the tasks below it. */
  task?: string;
  labels?: Record<string, string>;
}

export interface SpendingOptions extends CallOptions {
  /** Such as "2027-01". This month if left out. */
  month?: string;
  /** "customer", "payee", "task", "team", "agent", "label" or "label:KEY". */
  by?: readonly string[];
}

const CALL = ["signal", "timeoutMs"];
const PAGE = ["pageSize", "pageToken", ...CALL];
// What Python's str.isprintable accepts, which is the signer's test.
const NAME = /^([^\p{C}\p{Z}]| ){1,200}$/u;
const DAY_OR_TIME = /^(\d{4}-\d\d-\d\d)(T[\d:.]+(Z|[+-]\d\d:\d\d))?$/;

/** Checked here too, since an empty name would stand for every customer, and a bad one would ride in reports. */
export function customerName(name: string): string {
  if (typeof name === "string" && NAME.test(name)) return name;
  throw new InvalidRequest("A customer's name is a string of 1 to 200 printable characters.");
}

export function customerFields(name: string, options: CustomerOptions): pb.DeepPartial<pb.SetCustomerRequest> {
  refuseUnknown(options, ["budgets", "active", "labels", ...CALL]);
  const { budgets, active, labels } = options;
  if (typeof (active ?? true) !== "boolean") throw new InvalidRequest("`active` takes true or false.");
  const limit = (window: string, most: string | number) => decimal(`budgets.${window}`, most ?? "");
  const limits = entries("budgets", budgets).map(([window, most]) => [window, limit(window, most)]);
  return {
    customer: customerName(name),
    active,
    budgets: budgets && { entries: Object.fromEntries(limits) },
    labels: labels && { entries: checkedLabels(labels) },
  };
}

export function customersFields(options: CustomersOptions): pb.DeepPartial<pb.ListCustomersRequest> {
  refuseUnknown(options, ["minUsedPercent", ...PAGE]);
  const { pageSize, pageToken, minUsedPercent = 0 } = options;
  if (minUsedPercent !== minUsedPercent >>> 0) throw new InvalidRequest("`minUsedPercent` takes a whole number.");
  return { pageSize, pageToken, minUsedPercent };
}

export function paymentsFields(options: PaymentsOptions): pb.DeepPartial<pb.ListPaymentsRequest> {
  refuseUnknown(options, ["month", "since", "until", "task", "labels", ...PAGE]);
  const { pageSize, pageToken, month, since, until, task, labels } = options;
  requireFilled({ month, task });
  const [from, to] = [bound("since", since), bound("until", until)];
  const period = { since: from.time, sinceDay: from.day, until: to.time, untilDay: to.day };
  return { pageSize, pageToken, month, task, labels: checkedLabels(labels), ...period };
}

export function spendingFields(options: SpendingOptions): pb.DeepPartial<pb.SpendingRequest> {
  refuseUnknown(options, ["month", "by", ...CALL]);
  const [month, by] = [options.month, [options.by ?? []].flat()];
  requireFilled({ month });
  requireStrings(by, "by.");
  return { month, by };
}

function requireFilled(values: Record<string, string | undefined>): void {
  requireStrings(values);
  const empty = Object.keys(values).find((name) => values[name] === "");
  if (empty) throw new InvalidRequest(`\`${empty}\` is empty. Give one, or leave the option out.`);
}

/** A Map or a string would otherwise read as an empty table, or as one of digits. */
function entries<Value>(name: string, table?: Record<string, Value>): [string, Value][] {
  if (Object.prototype.toString.call(table ?? {}) === "[object Object]") return Object.entries(table ?? {});
  throw new InvalidRequest(`\`${name}\` takes a plain object.`);
}

function checkedLabels(labels?: Record<string, string>): Record<string, string> | undefined {
  const wrong = entries("labels", labels).find(([, value]) => typeof value !== "string");
  if (wrong) throw new InvalidRequest(`\`labels.${wrong[0]}\` must be a string.`);
  return labels;
}

/** Only the signer knows when a day starts in the policy's time zone. */
function bound(name: string, moment?: Moment): { time?: number; day?: string } {
  if (moment == null) return {};
  const time = unixTime(name, moment);
  return typeof moment === "string" && !moment.includes("T") ? { day: moment.trim() } : { time };
}

/** A time with no zone is refused, since a bill must not depend on where it is made. */
function unixTime(name: string, moment: Moment): number {
  const seconds = typeof moment === "number" ? moment : (typeof moment === "string" ? parse(moment) : +moment) / 1000;
  // To the signer, 0 means no bound. The upper limit catches milliseconds.
  if (seconds >= 0 && seconds < 2 ** 40) return Math.max(1, Math.ceil(seconds));
  throw new InvalidRequest(
    `\`${name}\` takes a Date, Unix seconds, a day such as "2027-01-05", or a time with its zone.`,
  );
}

function parse(text: string): number {
  const day = DAY_OR_TIME.exec(text.trim())?.[1];
  // Date.parse takes 30 February for a day in March.
  return day && new Date(day).toJSON()?.startsWith(day) ? Date.parse(text.trim()) : Number.NaN;
}
