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
  return [
    Buffer.concat(chunks).subarray(0, limit),
    copied(
      response,
      resumed(chunks, reader, (cause) => cause),
      response.headers,
    ),
  ];
}

/** The response with other headers, and with a body that throws `explain(cause)` if it breaks off. */
export function amended(response: Response, headers: Headers, explain = (cause: unknown) => cause): Response {
  return copied(response, response.body && resumed([], response.body.getReader(), explain), headers);
}

/** Frees the connection of a response that nobody will read. */
export function discard(response: Response): void {
  response.body?.cancel().catch(() => {});
}

function resumed(read: Uint8Array[], rest: Reader, explain: (cause: unknown) => unknown): ReadableStream {
  return new ReadableStream({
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
}

function copied(response: Response, body: ReadableStream | null, headers: Headers): Response {
  // Response's constructor refuses a status that HTTP does not define.
  const copy = new Response(body, { status: Math.min(response.status, 599), headers });
  for (const name of ["status", "url", "redirected", "statusText"] as const) {
    Object.defineProperty(copy, name, { value: response[name], configurable: true });
  }
  return copy;
}
