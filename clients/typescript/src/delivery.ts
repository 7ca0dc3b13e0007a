// Stands behind the body of a paid response, to learn whether the caller got the goods.
//
// It did if it read the body to its end, or closed it of its own accord, or holds it with all the rest already here.
// It did not if the body broke off, if its signal aborted, or if it left a stream before the first part.

export interface Watcher {
  /** The caller's. */
  signal?: AbortSignal;
  /** Called once. `awaited` is false if the caller may ask again before this is over. */
  ended(received: boolean, awaited: boolean): Promise<void>;
  /** What to throw for a body that breaks off. */
  lost(cause: unknown): unknown;
  /** Whether nothing more will happen unless the caller reads. */
  idle(isIdle: boolean): void;
}

// Many callers look only at the status. After this long with no read, the rest of a small body is fetched for them.
const UNREAD_MS = 100;
const MAX_READ_AHEAD = 256 * 1024;
const STREAM = /^(text\/event-stream|application\/(x-)?(ndjson|jsonl|json-seq))/i;

const dropped = new FinalizationRegistry<Delivery>((delivery) => void delivery.cancel());

/** The response's body, for the caller to read. */
export function watched(body: ReadableStream<Uint8Array>, headers: Headers, watcher: Watcher): ReadableStream {
  const delivery = new Delivery(body.getReader(), STREAM.test(headers.get("content-type") ?? ""), watcher);
  const stream = new ReadableStream(delivery, { highWaterMark: 0 });
  dropped.register(stream, delivery);
  return stream;
}

type Reader = ReadableStreamDefaultReader<Uint8Array>;

class Delivery {
  readonly #reader: Reader;
  readonly #isStream: boolean;
  readonly #watcher: Watcher;
  readonly #unread = setTimeout(() => this.#readAhead(), UNREAD_MS);
  readonly #ahead: ReturnType<Reader["read"]>[] = [];
  #bytesAhead = 0;
  #tookPart = false;
  #waiting = false;
  #ended?: Promise<void>;

  constructor(reader: Reader, isStream: boolean, watcher: Watcher) {
    this.#reader = reader;
    this.#isStream = isStream;
    this.#watcher = watcher;
    if (watcher.signal?.aborted) this.#aborted();
    else watcher.signal?.addEventListener("abort", this.#aborted);
  }

  async pull(stream: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    this.#waiting = true;
    this.#watcher.idle(false);
    const early = this.#ahead.shift();
    const { value } = await (early ?? this.#reader.read()).catch(async (cause) => {
      await this.#end(false, true);
      throw this.#watcher.lost(cause);
    });
    if (!value) return this.#end(true, true).then(() => stream.close());
    if (early) this.#bytesAhead -= value.length;
    [this.#tookPart, this.#waiting] = [true, false];
    if (!this.#ended) this.#unread.refresh();
    stream.enqueue(value);
  }

  /** A pipe cancels with the error that stopped it, such as a full disk or a time limit. */
  async cancel(reason?: unknown): Promise<void> {
    const wantsNoMore = this.#tookPart || !(this.#isStream || this.#waiting);
    const ended = this.#end(wantsNoMore && !isFailure(reason), false);
    await Promise.all([ended, this.#reader.cancel(reason).catch(() => {})]);
  }

  /** To abort between two parts is how some callers close a stream. A caller that waits for one gets an error. */
  readonly #aborted = (): void => {
    const closes = this.#isStream && this.#tookPart && !this.#waiting && !isFailure(this.#watcher.signal?.reason);
    void this.#end(closes, false);
  };

  async #readAhead(): Promise<void> {
    while (!this.#waiting && !this.#ended) {
      this.#watcher.idle(true);
      if (this.#bytesAhead >= MAX_READ_AHEAD) return;
      const next = this.#reader.read();
      this.#ahead.push(next);
      const result = await next.catch(() => undefined);
      if (result?.value) this.#bytesAhead += result.value.length;
      // A caller that is reading comes to the end by itself.
      else if (!this.#waiting) return this.#end(result !== undefined, false);
    }
  }

  #end(received: boolean, awaited: boolean): Promise<void> {
    clearTimeout(this.#unread);
    this.#watcher.signal?.removeEventListener("abort", this.#aborted);
    this.#ended ??= this.#watcher.ended(received, awaited);
    return this.#ended;
  }
}

function isFailure(reason: unknown): boolean {
  return reason instanceof Error && reason.name !== "AbortError";
}
