// Looks into a response's body without taking it from the caller.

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
  return [Buffer.concat(chunks).subarray(0, limit), amended(response, response.headers, resumed(chunks, reader))];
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

function resumed(read: Uint8Array[], rest: Reader): ReadableStream {
  return new ReadableStream({
    start(stream) {
      for (const chunk of read) stream.enqueue(chunk);
    },
    pull: (stream) => rest.read().then(({ done, value }) => (done ? stream.close() : stream.enqueue(value))),
    cancel: (reason) => rest.cancel(reason),
  });
}
