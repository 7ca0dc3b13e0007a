// Looks into a response's body, or stands behind it, without taking it from the caller.

/** Up to `limit` bytes of the body, and the response with its whole body still to read. */
export async function peek(response: Response, limit: number): Promise<[Buffer, Response]> {
  if (!response.body) return [Buffer.alloc(0), response];
  // Not clone(): some versions of Node leave the connection open when a clone and its original are cancelled.
  const [ours, theirs] = response.body.tee();
  const reader = ours.getReader();
  const chunks: Uint8Array[] = [];
  for (let size = 0; size < limit; ) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  // Not awaited: the cancellation of one branch ends only with that of the other.
  reader.cancel().catch(() => {});
  return [Buffer.concat(chunks).subarray(0, limit), withBody(response, theirs)];
}

/** The response, with a body that throws `explain(cause)` if it breaks off. */
export function failingWith(explain: (cause: unknown) => Error, response: Response): Response {
  // Response's constructor refuses a status that HTTP does not define.
  if (!response.body || response.status > 599) return response;
  const reader = response.body.getReader();
  const body = new ReadableStream({
    pull: (stream) =>
      reader.read().then(
        ({ done, value }) => (done ? stream.close() : stream.enqueue(value)),
        (cause) => stream.error(explain(cause)),
      ),
    cancel: (reason) => reader.cancel(reason),
  });
  return withBody(response, body);
}

/** Frees the connection of a response that nobody will read. */
export function discard(response: Response): void {
  response.body?.cancel().catch(() => {});
}

function withBody(response: Response, body: ReadableStream): Response {
  const copy = new Response(body, { status: response.status, headers: response.headers });
  for (const name of ["url", "redirected", "statusText"] as const) {
    Object.defineProperty(copy, name, { value: response[name], configurable: true });
  }
  return copy;
}
