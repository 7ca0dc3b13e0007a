// Knows where an agent may sign in, since each denied sign-in would count against its allowance for unpaid calls.

import type { Calls } from "./calls.js";
import { SignerError } from "./errors.js";

// How long the pins are taken from memory.
const PINS_MS = 1000;

export class SignInPins {
  readonly #known = new Map<string, { until: number; hosts: Set<string> }>();

  /** In doubt, the signer is to be asked. */
  async allow(calls: Calls, agent: string, url: URL, signal?: AbortSignal): Promise<boolean> {
    let known = this.#known.get(agent);
    if (!known || known.until <= performance.now()) {
      const status = await calls.status({ signal }).catch((error) => {
        if (!(error instanceof SignerError)) throw error;
      });
      if (!status) return true;
      const hosts = [...status.pins, ...status.heldPins].filter((pin) => pin.signIn).map((pin) => hostOf(pin.origin));
      known = { until: performance.now() + PINS_MS, hosts: new Set(hosts) };
      this.#known.set(agent, known);
    }
    return known.hosts.has(hostOf(url));
  }
}

function hostOf(url: string | URL): string {
  return new URL(url).host.replace(/\.(?=:|$)/, "");
}
