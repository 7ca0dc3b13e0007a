// Keeps a request's body so that it can be sent again: in memory if it is small, and otherwise on disk.

import { createHash, randomUUID } from "node:crypto";
import { type FileHandle, open, unlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

const MAX_IN_MEMORY = 1024 * 1024;
const CHUNK = 64 * 1024;
const MAX_UPLOAD_MS = 3_600_000;

export interface RequestBody {
  readonly size: number;
  /** SHA-256 in hex, or empty for an empty body. */
  readonly hash: string;
  /** The body for one request. */
  open(): Uint8Array | ReadableStream<Uint8Array>;
  /** No more requests will be made with it. */
  release(): void;
}

/** SHA-256 of a body without its multipart boundary, since each retry of an upload has a new one. */
class BodyHash {
  readonly #digest = createHash("sha256");
  readonly #boundary?: Buffer;
  /** The end of what came so far, which could be the start of a boundary. */
  #undecided = Buffer.alloc(0);

  constructor(contentType: string) {
    const boundary = /^multipart\/.*?;\s*boundary="?([^";]+)/i.exec(contentType)?.[1]?.trim();
    if (boundary) this.#boundary = Buffer.from(boundary, "latin1");
  }

  update(chunk: Uint8Array): void {
    const boundary = this.#boundary;
    if (!boundary) return void this.#digest.update(chunk);
    let rest = Buffer.concat([this.#undecided, chunk]);
    for (let at = rest.indexOf(boundary); at >= 0; at = rest.indexOf(boundary)) {
      this.#digest.update(rest.subarray(0, at));
      rest = rest.subarray(at + boundary.length);
    }
    const decided = Math.max(0, rest.length - boundary.length + 1);
    this.#digest.update(rest.subarray(0, decided));
    this.#undecided = rest.subarray(decided);
  }

  hex(): string {
    return this.#digest.update(this.#undecided).digest("hex");
  }
}

export async function keepBody(
  source: ReadableStream<Uint8Array>,
  contentType: string,
  signal?: AbortSignal,
): Promise<RequestBody> {
  const digest = new BodyHash(contentType);
  const chunks: Uint8Array[] = [];
  let size = 0;
  let file: FileHandle | undefined;
  const write = async (chunk: Uint8Array) => {
    digest.update(chunk);
    size += chunk.length;
    if (!file && size > MAX_IN_MEMORY) {
      file = await namelessFile();
      await file.appendFile(Buffer.concat(chunks.splice(0)));
    }
    if (file) await file.appendFile(chunk);
    else chunks.push(Buffer.from(chunk));
  };
  try {
    await source.pipeTo(new WritableStream({ write }), { signal });
  } catch (error) {
    await file?.close();
    throw error;
  }
  const hash = size ? digest.hex() : "";
  if (file) return new OnDisk(file, size, hash);
  const bytes = Buffer.concat(chunks);
  return { size, hash, open: () => bytes, release() {} };
}

/** With no name, it is gone when the process ends, however that happens. */
async function namelessFile(): Promise<FileHandle> {
  const path = join(tmpdir(), `signerd-${randomUUID()}`);
  const file = await open(path, "ax+", 0o600);
  await unlink(path);
  return file;
}

class OnDisk implements RequestBody {
  readonly #file: FileHandle;
  #latestUpload: Promise<void> = Promise.resolve();

  constructor(
    file: FileHandle,
    readonly size: number,
    readonly hash: string,
  ) {
    this.#file = file;
  }

  open(): ReadableStream<Uint8Array> {
    let position = 0;
    let ended = () => {};
    const pull = async (stream: ReadableStreamDefaultController<Uint8Array>) => {
      if (position === 0)
        this.#latestUpload = new Promise((resolve) => {
          ended = resolve;
        });
      const { buffer, bytesRead } = await this.#file.read(Buffer.allocUnsafe(CHUNK), 0, CHUNK, position);
      position += bytesRead;
      if (bytesRead > 0) return stream.enqueue(buffer.subarray(0, bytesRead));
      ended();
      stream.close();
    };
    const stream = new ReadableStream({ pull, cancel: () => ended() }, { highWaterMark: 0 });
    // Node's fetch tees a body in case of a redirect, and the half that it never reads would fill with all of it.
    return Object.assign(stream, { tee: () => [this.open(), this.open()] });
  }

  /** A seller may answer while it still reads, and fetch does not always say when it gives up on a body. */
  release(): void {
    const close = () => {
      clearTimeout(timer);
      this.#file.close().catch(() => {});
    };
    const timer = setTimeout(close, MAX_UPLOAD_MS).unref();
    this.#latestUpload.then(close);
  }
}
