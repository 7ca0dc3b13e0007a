// Keeps a seller's text from acting on a terminal or a log, from hiding anything there, and from putting a secret there.

import { unescape as percentDecoded } from "node:querystring";

const HIDDEN = "[hidden]";
// Fillers and variation selectors count as printable, yet show nothing.
const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** Up to `limit` characters of a text, with U+FFFD for each control, hidden or direction-changing one. */
export function visible(value: unknown, limit: number): string {
  return typeof value === "string" ? value.slice(0, limit).replace(UNSEEN, "\ufffd") : "";
}

/** A seller's text without a query or a password, any value that one of `urls` has there, or any of `others`. */
export function withoutSecrets(text: string, urls: readonly URL[] = [], others: readonly string[] = []): string {
  const values = urls.flatMap(({ username, password, search }) => [
    username,
    password,
    ...search
      .slice(1)
      .split("&")
      .map((field) => field.slice(field.indexOf("=") + 1)),
  ]);
  const spellings = [...values, ...others].flatMap((value) => [decoded(value), decoded(value.replaceAll("+", " "))]);
  const secrets = new Set(spellings.flatMap((value) => [value, value.replaceAll(" ", "+"), inJson(value)]));
  // Longest first, since one may hold another. A short one counts only as a word, or it would be found everywhere.
  const patterns = [...secrets]
    .filter((secret) => secret.trim())
    .sort((one, other) => other.length - one.length)
    .map((secret) => (secret.length < 6 ? `(?<![a-z0-9])${literal(secret)}(?![a-z0-9])` : literal(secret)));
  const plain = decoded(text).replaceAll("\\/", "/");
  return (patterns.length > 0 ? plain.replace(new RegExp(patterns.join("|"), "gi"), HIDDEN) : plain)
    .replace(/\?[^\s"'<>]+/g, `?${HIDDEN}`)
    .replace(/\/\/[^\s/]*@/g, "//");
}

/** No word, address or hash is this long. A signature is, and so is a payment in any encoding. */
export function withoutBlobs(text: string): string {
  return text.replace(/[A-Za-z0-9+/_=-]{100,}/g, HIDDEN);
}

/** A URL that was quoted in another is encoded twice. */
function decoded(text: string): string {
  return percentDecoded(percentDecoded(text));
}

function inJson(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

function literal(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}
