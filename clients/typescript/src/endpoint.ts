// One gRPC channel to one daemon, which notices when that daemon hangs.

import { setTimeout as sleep } from "node:timers/promises";
import { Client, connectivityState, type MethodDefinition, type ServiceError, status } from "@grpc/grpc-js";
import type { Credential } from "./credential.js";

export type Method<Request, Answer> = Pick<
  MethodDefinition<Request, Answer>,
  "path" | "requestSerialize" | "responseDeserialize"
> & {
  /** For a stream: makes one answer of its messages. */
  join?: (messages: Answer[]) => Answer;
};

export interface Limits {
  /** In milliseconds since 1970. */
  deadline: number;
  /** How long a health check may take before the daemon counts as hung. */
  patienceMs: number;
  signal?: AbortSignal;
}

const PROBE_EVERY_MS = 2000;

// An empty request asks about the whole server, and any answer shows that it is alive.
const HEALTH: Method<void, void> = {
  path: "/grpc.health.v1.Health/Check",
  requestSerialize: () => Buffer.alloc(0),
  responseDeserialize: () => undefined,
};

const OPTIONS = {
  "grpc.enable_http_proxy": 0,
  "grpc.enable_retries": 0,
  "grpc.service_config_disable_resolution": 1,
  "grpc.use_local_subchannel_pool": 1,
  // Pings end a call on a dead connection that its channel has left, which health checks no longer go through.
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 30_000,
  // The status of an agent with many thousand pins is over gRPC's default of 4 MB.
  "grpc.max_receive_message_length": 64 * 1024 * 1024,
};

export class Endpoint {
  readonly address: string;
  readonly #credential: Credential;
  #client?: Client;
  readonly #dead = new WeakSet<Client>();
  #redialling?: Promise<boolean>;

  constructor(address: string, credential: Credential) {
    this.address = address;
    this.#credential = credential;
  }

  /** A call may take minutes, as for a Ledger's button, so long as the daemon answers health checks meanwhile. */
  async send<Request, Answer>(method: Method<Request, Answer>, request: Request, limits: Limits): Promise<Answer> {
    const client = this.#connect();
    const over = new AbortController();
    const abort = () => over.abort();
    limits.signal?.addEventListener("abort", abort);
    try {
      return await Promise.race([
        (method.join ? joined : unary)(client, method, request, limits.deadline, over.signal),
        this.#watch(client, limits.patienceMs, over.signal),
      ]);
    } finally {
      limits.signal?.removeEventListener("abort", abort);
      abort();
    }
  }

  /** Calls that the daemon has received still finish. */
  close(): void {
    this.#client?.close();
    this.#client = undefined;
  }

  #connect(): Client {
    // Between its attempts to reconnect a channel fails calls at once, though the daemon may be back.
    if (this.#client?.getChannel().getConnectivityState(false) === connectivityState.TRANSIENT_FAILURE) this.close();
    this.#client ??= this.#dial();
    return this.#client;
  }

  #dial(): Client {
    const { tls, serverName } = this.#credential;
    return new Client(`dns:${this.address}`, tls, { ...OPTIONS, "grpc.ssl_target_name_override": serverName });
  }

  async #watch(client: Client, patienceMs: number, signal: AbortSignal): Promise<never> {
    do await sleep(PROBE_EVERY_MS, undefined, { signal });
    while (!this.#dead.has(client) && !(await this.#isHung(client, patienceMs, signal)));
    // The connection may be what is dead, so the next call makes a new one.
    this.#dead.add(client);
    if (this.#client === client) this.close();
    throw Object.assign(new Error(), { code: status.UNAVAILABLE, details: "it answers no health check" });
  }

  /** A busy daemon is waited for, unless it answers on a new connection: then the network has forgotten this one. */
  async #isHung(client: Client, patienceMs: number, signal: AbortSignal): Promise<boolean> {
    const probe = check(client, patienceMs, signal).then((code) => code === status.DEADLINE_EXCEEDED);
    const isSlow = await Promise.race([probe.then(() => false), sleep(PROBE_EVERY_MS, true, { signal })]);
    if (!isSlow || patienceMs <= PROBE_EVERY_MS) return probe;
    return Promise.race([probe, this.#answersAnew().then((answers) => answers || probe)]);
  }

  /** One call finds out for all that wait. */
  #answersAnew(): Promise<boolean> {
    this.#redialling ??= (async () => {
      const fresh = this.#dial();
      const code = await check(fresh, PROBE_EVERY_MS);
      fresh.close();
      this.#redialling = undefined;
      return code !== status.DEADLINE_EXCEEDED && code !== status.UNAVAILABLE;
    })();
    return this.#redialling;
  }
}

function check(client: Client, withinMs: number, signal?: AbortSignal): Promise<status> {
  return unary(client, HEALTH, undefined, Date.now() + withinMs, signal).then(
    () => status.OK,
    (error: ServiceError) => error.code,
  );
}

async function joined<Request, Answer>(
  client: Client,
  { path, requestSerialize, responseDeserialize, join }: Method<Request, Answer>,
  request: Request,
  deadline: number,
  signal: AbortSignal,
): Promise<Answer> {
  const call = client.makeServerStreamRequest(path, requestSerialize, responseDeserialize, request, { deadline });
  signal.addEventListener("abort", () => call.cancel());
  return join?.(await call.toArray()) as Answer;
}

function unary<Request, Answer>(
  client: Client,
  { path, requestSerialize, responseDeserialize }: Method<Request, Answer>,
  request: Request,
  deadline: number,
  signal?: AbortSignal,
): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const cancel = () => call.cancel();
    const call = client.makeUnaryRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      { deadline },
      (error, answer) => {
        signal?.removeEventListener("abort", cancel);
        if (error) reject(error);
        else resolve(answer as Answer);
      },
    );
    signal?.addEventListener("abort", cancel);
  });
}
