import type { HttpRequest, HttpResponse } from "vivarium:plugin/types@0.1.1";
import { describe } from "./host.js";
import { fromHeaders, toHeaders } from "./http.js";
import { type Awaitable, type Gated, Handlers } from "./registry.js";
import { settle } from "./runtime/promise.js";

type Webhook = (request: Request) => Awaitable<Response | void>;

const starts = new Handlers<() => Awaitable<unknown>>("start");
const webhooks = new Handlers<Webhook>("webhook");

/** Declares what runs each time that a host takes up the plugin's background work. Set timers and open sockets here. */
export function onStart(name: string, options: Gated, run: () => Awaitable<unknown>): void {
  starts.declare(name, options, run);
}

/**
 * Declares what answers `…/hook/NAME`, which `needs.webhooks` must list. Returning nothing answers 204.
 * Only the path and query of the request's URL are real.
 */
export function onWebhook(name: string, options: Gated, run: Webhook): void {
  webhooks.declare(name, options, run);
}

export const backgroundExports = {
  start(name: string): void {
    settle(starts.get(name)());
  },

  webhook(name: string, { method, url, headers, body }: HttpRequest): HttpResponse {
    const content = method === "GET" || method === "HEAD" ? null : (body as BodyInit);
    const request = new Request(`http://webhook.invalid${url}`, {
      method,
      headers: fromHeaders(headers),
      body: content,
    });
    const response = settle(webhooks.get(name)(request)) ?? new Response(null, { status: 204 });
    if (!(response instanceof Response)) throw new TypeError(`A webhook returns a Response, not ${describe(response)}`);
    return { status: response.status, headers: toHeaders(response.headers), body: settle(response.bytes()) };
  },
};
