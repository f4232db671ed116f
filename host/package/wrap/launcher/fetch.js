// Makes the runtime's `fetch`, which is modelled on a browser's, behave as Node's.

import { asStream, mendClasses } from "./web.js";

/** The host sets these, and refuses a request that has them. */
export const HOSTS_HEADERS =
  /^(host|connection|keep-alive|upgrade|http2-settings|transfer-encoding|te|trailer|proxy-.*)$/i;

export function mend() {
  // Libraries that see it take this for a browser.
  delete globalThis.XMLHttpRequest;
  mendClasses();
  const send = globalThis.fetch;
  globalThis.fetch = async function fetch(input, options) {
    const given = Object.fromEntries(Object.entries(options ?? {}).filter(([, value]) => value !== undefined));
    const request = input instanceof Request ? input : new Request(input);
    const { method, headers: named, redirect, signal } = { ...settings(request), ...given };
    const headers = new Headers([...new Headers(named)].filter(([name]) => !HOSTS_HEADERS.test(name)));
    const whole = await encode(given.body ?? (/^(GET|HEAD)$/i.test(method) ? null : request.body), headers);
    const body = redirect === "manual" ? asStream(whole, headers) : whole;
    // The runtime does not decompress.
    headers.delete("accept-encoding");
    try {
      return await send(request.url, { method, headers, redirect, signal, body });
    } catch (cause) {
      throw signal?.aborted ? signal.reason : new TypeError("fetch failed", { cause });
    }
  };
}

function settings({ method, headers, redirect, signal }) {
  return { method, headers, redirect, signal };
}

/** A whole body with its length, since many servers refuse a chunked upload. */
async function encode(body, headers) {
  if (body === null || body instanceof FormData) return body;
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
