// Finds and reads a credential, in its file or as the text that opening a task gave.

import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { type ChannelCredentials, credentials } from "@grpc/grpc-js";
import { CredentialError } from "./errors.js";
import { limitHandshakes } from "./handshake.js";

const MAX_BYTES = 1024 * 1024;
const ISSUE = "The signer's operator makes one with `signerd credential issue AGENT --out FILE`.";

export interface Credential {
  endpoints: string[];
  serverName: string;
  agents: string[];
  tls: ChannelCredentials;
}

export interface CredentialSource {
  /** Changes whenever the credential does. */
  stamp(): string;
  read(): Credential;
}

export function inFile(given?: string | URL): CredentialSource {
  const path = locate(given);
  return { stamp: () => stamp(path), read: () => read(path) };
}

/** The signer may not know the addresses by which it is reached, and the task's opener does. */
export function ofTask(text: string, task: string, opener: readonly string[]): string {
  return `${JSON.stringify({ ...JSON.parse(text), endpoints: opener, task }, null, 2)}\n`;
}

export function inText(text: string): CredentialSource {
  return { stamp: () => "", read: () => parse(text) };
}

/** The given path, else the one in SIGNERD_CREDENTIAL. Links are kept, since secret stores renew by moving them. */
function locate(path?: string | URL): string {
  const name = path instanceof URL ? fileURLToPath(path) : (path ?? process.env.SIGNERD_CREDENTIAL?.trim());
  if (!name) {
    throw new CredentialError(`No credential: give the path of its file, or set SIGNERD_CREDENTIAL to it. ${ISSUE}`);
  }
  if (name.includes("-----BEGIN")) {
    throw new CredentialError("A credential's content was given where its path belongs. Save it, and give the path.");
  }
  // No shell expands the tilde of a path in a .env file or a host's settings.
  return resolve(name.replace(/^~(?=\/)/, homedir));
}

function stamp(path: string): string {
  try {
    const { ino, size, ctimeNs } = statSync(path, { bigint: true });
    return `${ino} ${size} ${ctimeNs}`;
  } catch {
    return "unreadable";
  }
}

function read(path: string): Credential {
  try {
    const file = statSync(path);
    if (!file.isFile() || file.size > MAX_BYTES) throw new Error("it is not a file of at most 1 MB");
    return parse(new TextDecoder().decode(readFileSync(path)));
  } catch (error) {
    // JSON.parse quotes the text around a mistake, and that could be the key.
    const why = error instanceof SyntaxError ? "it is not JSON in UTF-8" : (error as Error).message;
    throw new CredentialError(`Cannot use the credential ${path}: ${why}. ${ISSUE}`);
  }
}

function parse(content: string): Credential {
  const fields: Record<string, unknown> = JSON.parse(content) ?? {};
  const text = (key: string): string => {
    const value = fields[key];
    if (typeof value !== "string" || !value) throw new Error(`it has no "${key}"`);
    return value;
  };
  const pem = (key: string): Buffer => {
    if (!text(key).includes("-----END")) throw new Error(`its "${key}" is not PEM`);
    return Buffer.from(text(key));
  };
  const texts = (key: string): string[] => {
    const value = fields[key] ?? [];
    if (Array.isArray(value) && value.every((entry) => typeof entry === "string" && entry)) return value;
    throw new Error(`its "${key}" is not a list of texts`);
  };
  const endpoints = texts("endpoints");
  if (endpoints.length === 0) throw new Error('it has no "endpoints"');
  return {
    endpoints,
    serverName: text("server_name"),
    agents: texts("agents"),
    tls: limitHandshakes(credentials.createSsl(pem("ca"), pem("key"), pem("certificate"))),
  };
}
