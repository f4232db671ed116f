import * as wit from "vivarium:plugin/requests@0.1.1";
import type { HttpResponse, Result } from "vivarium:plugin/types@0.1.1";
import type { PluginError } from "./error.js";
import { bytes, host, optionalText, pack, refusal, text, u32, unpack } from "./host.js";
import { fromResponse, toHeaders } from "./http.js";
import { type Awaitable, type Gated, Handlers } from "./registry.js";
import { settle } from "./runtime/promise.js";

export interface QueuedRequest {
  url: string | URL;
  method?: string;
  headers?: HeadersInit;
  body?: string | Uint8Array;
  /** Replaces the waiting or running request of this name. */
  name?: string;
  /** 30 seconds by default, and 10 minutes at most. */
  timeoutMs?: number;
}

/** It has an error if no whole response came. */
export type Answer = { name: string } & (
  { response: Response; error?: undefined } | { response?: undefined; error: PluginError }
);

/** HTTP that the host sends after the commit, at least once: for long polls, and effects that must follow a commit. */
export interface Requests<Payload> {
  /** Returns the request's name. */
  send(request: QueuedRequest, payload: Payload): string;
  cancel(name: string): void;
}

const handlers = new Handlers<(answer: Answer, payload: never) => Awaitable<unknown>>("response");

/** Declares what runs when a queued request has ended. If it throws, the host sends the request again. */
export function onResponse<Payload = void>(
  handler: string,
  options: Gated,
  run: (answer: Answer, payload: Payload) => Awaitable<unknown>,
): Requests<Payload> {
  handlers.declare(handler, options, run);
  return {
    send: ({ url, method = "GET", headers, body = "", name, timeoutMs }, payload) =>
      host(() =>
        wit.send({
          name: optionalText(name),
          handler,
          http: { method: text(method), url: text(String(url)), headers: toHeaders(headers), body: bytes(body) },
          timeoutMs: timeoutMs === undefined ? null : u32(timeoutMs),
          payload: pack(payload),
        }),
      ),
    cancel: (name) => host(() => wit.cancel(text(name))),
  };
}

export const requestExports = {
  response(handler: string, answered: { name: string; payload: string; response: Result<HttpResponse> }): void {
    const { name, payload, response } = answered;
    const outcome = response.tag === "ok" ? { response: fromResponse(response.val) } : { error: refusal(response.val) };
    settle(handlers.get(handler)({ name, ...outcome }, unpack<never>(payload)));
  },
};
