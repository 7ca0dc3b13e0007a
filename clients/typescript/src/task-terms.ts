// A task's terms as callers write them. The signer judges them; here, no slip may read as "no limit".

import { InvalidRequest } from "./errors.js";
import type * as pb from "./gen/signerd/v1/signer.js";
import { type CallOptions, decimal, refuseUnknown, requireStrings } from "./options.js";

export interface TaskOptions extends CallOptions {
  /** What it may spend in its whole life, in the policy's currency. */
  budget: string | number;
  /** Such as "20m". An hour if left out, and at most "7d". */
  expiresAfter?: string;
  /** Names of the agent's payees. If left out, those in `prices`, or else all that its opener has. */
  payees?: readonly string[];
  /** By payee, the only routes that it may buy there, and the most that each may cost. */
  prices?: Record<string, Record<string, string | number>>;
  /** With "ask", another route or another of the agent's payees goes to a person. */
  unlisted?: "deny" | "ask";
  maxPayment?: string | number;
  maxPayments?: number;
  /** For whoever approves or audits. */
  purpose?: string;
  /** For each of its payments, over any that the worker sends. */
  labels?: Record<string, string>;
  /** The opener's own name for it. Opening it again gives no new budget. */
  taskId?: string;
}

const TERMS = [
  "budget",
  "expiresAfter",
  "payees",
  "prices",
  "unlisted",
  "maxPayment",
  "maxPayments",
  "purpose",
  "labels",
];

export function taskFields(options: TaskOptions): pb.DeepPartial<pb.OpenTaskRequest> {
  refuseUnknown(options, [...TERMS, "taskId", "signal", "timeoutMs"]);
  const { expiresAfter, payees, prices, unlisted, maxPayments, purpose, labels, taskId } = options;
  requireStrings({ expiresAfter, unlisted, purpose, taskId });
  requireStrings(labels ?? {}, "labels.");
  requireStrings(payees ?? [], "payees.");
  if (payees != null && !(Array.isArray(payees) && payees.length > 0)) {
    throw new InvalidRequest("`payees` takes a list of at least one name. Leave it out for all of the agent's.");
  }
  if (maxPayments != null && maxPayments !== maxPayments >>> 0) {
    throw new InvalidRequest("`maxPayments` takes a whole number that is not negative.");
  }
  const routes = (payee: string, listed: Record<string, string | number>) => ({
    prices: mapped(`prices.${payee}`, listed, (route, price) => decimal(`prices.${payee}.${route}`, price) ?? ""),
  });
  const terms = {
    budget: decimal("budget", options.budget),
    maxPayment: decimal("maxPayment", options.maxPayment),
    payees: payees && [...payees],
    prices: prices == null ? undefined : mapped("prices", prices, routes),
  };
  return { expiresAfter, taskId, terms: { ...terms, unlisted, maxPayments, purpose, labels } };
}

function mapped<From, To>(name: string, table: Record<string, From>, change: (key: string, value: From) => To) {
  const entries = typeof table === "object" && table && !Array.isArray(table) ? Object.entries(table) : [];
  if (entries.length === 0) {
    throw new InvalidRequest(
      `\`${name}\` is empty or not an object. Write prices: { shop: { "GET /quotes/*": "0.02" } }.`,
    );
  }
  return Object.fromEntries(entries.map(([key, value]) => [key, change(key, value)]));
}
