// Between the web's `Headers` and `Response` and the host's records. Each character of a header is one byte.

import type { Header, HttpResponse } from "vivarium:plugin/types@0.1.1";
import { fromBinary, toBinary } from "./web/encoding.js";

export function toHeaders(headers: HeadersInit | undefined): Header[] {
  return Array.from(new Headers(headers), ([name, value]) => [name, fromBinary(value)]);
}

export function fromHeaders(headers: Header[]): [string, string][] {
  return headers.map(([name, value]) => [name, toBinary(value)]);
}

export function fromResponse({ status, headers, body }: HttpResponse): Response {
  return new Response(body.length ? (body as BodyInit) : null, { status, headers: fromHeaders(headers) });
}
