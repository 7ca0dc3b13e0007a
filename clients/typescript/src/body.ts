// Looks into a response's body without taking it from the caller.

import { setTimeout as sleep } from "node:timers/promises";

type Reader = ReadableStreamDefaultReader<Uint8Array>;
type Read = ReturnType<Reader["read"]>;

/**
 * Up to `limit` bytes of the body, and the response with its whole body still to read.
 * With `patienceMs`, a body that is slow or breaks off gives what has come.
 */
export async function peek(response: Response, limit: number, patienceMs?: number): Promise<[Buffer, Response]> {
  if (!response.body) return [Buffer.alloc(0), response];
  // Not clone() or tee(): cancelling those leaks the connection or crashes some versions of Node.
  const reader = response.body.getReader();
  const chunks: Uint8Array[] = [];
  const timer = new AbortController();
  const tired = patienceMs === undefined ? undefined : sleep(patienceMs, undefined, timer).catch(() => {});
  let unfinished: Read | undefined;
  for (let size = 0; size < limit; ) {
    unfinished = reader.read();
    const part = await (tired ? Promise.race([unfinished.catch(() => {}), tired]) : unfinished);
    if (!part?.value) break;
    unfinished = undefined;
    chunks.push(part.value);
    size += part.value.length;
  }
  timer.abort();
  const whole = resumed(chunks, reader, unfinished);
  return [Buffer.concat(chunks).subarray(0, limit), amended(response, response.headers, whole)];
}

/** The response with other headers and another body. */
export function amended(response: Response, headers: Headers, body: ReadableStream | null): Response {
  // Response's constructor refuses a status that HTTP does not define.
  const copy = new Response(body, { status: Math.min(response.status, 599), headers });
  for (const name of ["status", "url", "redirected", "statusText"] as const) {
    Object.defineProperty(copy, name, { value: response[name], configurable: true });
  }
  return copy;
}

/** Frees the connection of a response that nobody will read. */
export function discard(response: Response): void {
  response.body?.cancel().catch(() => {});
}

function resumed(read: Uint8Array[], rest: Reader, unfinished?: Read): ReadableStream {
  const begun = unfinished ? [unfinished] : [];
  return new ReadableStream({
    start(stream) {
      for (const chunk of read) stream.enqueue(chunk);
    },
    pull: (stream) =>
      (begun.pop() ?? rest.read()).then(({ done, value }) => (done ? stream.close() : stream.enqueue(value))),
    cancel: (reason) => rest.cancel(reason),
  });
}
