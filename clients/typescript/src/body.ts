// Looks into a response's body, or stands behind it, without taking it from the caller.

type Reader = ReadableStreamDefaultReader<Uint8Array>;

/** Up to `limit` bytes of the body, and the response with its whole body still to read. */
export async function peek(response: Response, limit: number): Promise<[Buffer, Response]> {
  if (!response.body) return [Buffer.alloc(0), response];
  // Not clone() or tee(): cancelling those leaks the connection or crashes some versions of Node.
  const reader = response.body.getReader();
  const chunks: Uint8Array[] = [];
  for (let size = 0; size < limit; ) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  return [Buffer.concat(chunks).subarray(0, limit), resumed(response, chunks, reader, (cause) => cause)];
}

/** The response, with a body that throws `explain(cause)` if it breaks off. */
export function failingWith(explain: (cause: unknown) => Error, response: Response): Response {
  // Response's constructor refuses a status that HTTP does not define.
  return response.body && response.status < 600 ? resumed(response, [], response.body.getReader(), explain) : response;
}

/** Frees the connection of a response that nobody will read. */
export function discard(response: Response): void {
  response.body?.cancel().catch(() => {});
}

function resumed(response: Response, read: Uint8Array[], rest: Reader, explain: (cause: unknown) => unknown): Response {
  const body = new ReadableStream({
    start(stream) {
      for (const chunk of read) stream.enqueue(chunk);
    },
    pull: (stream) =>
      rest.read().then(
        ({ done, value }) => (done ? stream.close() : stream.enqueue(value)),
        (cause) => stream.error(explain(cause)),
      ),
    cancel: (reason) => rest.cancel(reason),
  });
  const copy = new Response(body, { status: response.status, headers: response.headers });
  for (const name of ["url", "redirected", "statusText"] as const) {
    Object.defineProperty(copy, name, { value: response[name], configurable: true });
  }
  return copy;
}
