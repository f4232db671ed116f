// Makes the runtime's `fetch`, which is modelled on a browser's, behave as Node's.

import { runtime } from "./runtime.js";
import { blobOfForm, mendRequest } from "./web.js";

/** The host sets these, and refuses a request that has them. */
export const HOSTS_HEADERS =
  /^(host|connection|keep-alive|upgrade|http2-settings|transfer-encoding|te|trailer|proxy-.*)$/i;

export function mend() {
  // Libraries that see it take this for a browser.
  delete globalThis.XMLHttpRequest;
  mendRequest();
  const send = globalThis.fetch;
  globalThis.fetch = async function fetch(input, options) {
    const given = Object.fromEntries(Object.entries(options ?? {}).filter(([, value]) => value !== undefined));
    const request = input instanceof Request ? input : new Request(input);
    const { method, headers: named, redirect, signal } = { ...settings(request), ...given };
    const headers = new Headers([...new Headers(named)].filter(([name]) => !HOSTS_HEADERS.test(name)));
    const content = given.body ?? (/^(GET|HEAD)$/i.test(method) ? null : request.body);
    const body = await encode(content instanceof FormData ? blobOfForm(content) : content, headers);
    // The runtime does not decompress.
    headers.delete("accept-encoding");
    try {
      return await (redirect === "manual" ? sendOnce : send)(request.url, { method, headers, redirect, signal, body });
    } catch (cause) {
      throw signal?.aborted ? signal.reason : new TypeError("fetch failed", { cause });
    }
  };
}

/** The runtime's `fetch` hides a redirect, and all but one of the cookies that come with it. Its `http` does not. */
async function sendOnce(url, { method, headers, signal, body }) {
  if (!headers.has("accept")) headers.set("accept", "*/*");
  const request = runtime("http").request(url, { method, headers: Object.fromEntries(headers), signal });
  const [answer] = await runtime("events").once(request.end(body ?? undefined), "response");
  const fields = Object.entries(answer.headers).flatMap(([name, values]) => [values].flat().map((it) => [name, it]));
  const chunks = answer[Symbol.asyncIterator]();
  const stream = new ReadableStream({
    async pull(controller) {
      const { done, value } = await chunks.next();
      if (done) controller.close();
      else controller.enqueue(new Uint8Array(value));
    },
    cancel: () => void answer.destroy(),
  });
  const response = new Response(stream, {
    status: answer.statusCode,
    statusText: answer.statusMessage,
    headers: fields,
  });
  return Object.assign(response, { url });
}

function settings({ method, headers, redirect, signal }) {
  return { method, headers, redirect, signal };
}

/** A whole body with its length, since many servers refuse a chunked upload. */
async function encode(body, headers) {
  if (body === null) return body;
  const type =
    body instanceof URLSearchParams
      ? "application/x-www-form-urlencoded;charset=UTF-8"
      : typeof body === "string"
        ? "text/plain;charset=UTF-8"
        : body.type;
  if (type && !headers.has("content-type")) headers.set("content-type", type);
  const bytes = body[Symbol.asyncIterator]
    ? Buffer.concat(await Array.fromAsync(body, (chunk) => Buffer.from(chunk)))
    : new Uint8Array(await new Response(body).arrayBuffer());
  headers.set("content-length", String(bytes.length));
  return bytes;
}
