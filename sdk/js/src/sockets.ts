import * as wit from "vivarium:plugin/sockets@0.1.1";
import type { Data } from "vivarium:plugin/types@0.1.1";
import { data, host, plain, text, unsigned } from "./host.js";
import { toHeaders } from "./http.js";
import { type Awaitable, type Gated, Handlers } from "./registry.js";
import { settle } from "./runtime/promise.js";

export interface SocketHandler {
  opened?(): Awaitable<unknown>;
  /** Messages arrive in order. If this throws, the host drops the connection. */
  message?(data: string | Uint8Array): Awaitable<unknown>;
  /** `code` is absent if the dial failed or the connection broke. Open the socket again here; the host paces that. */
  closed?(closure: { code?: number; reason: string }): Awaitable<unknown>;
}

/** A WebSocket that the host holds. Everything happens after the commit, in order. */
export interface Socket {
  open(url: string | URL, headers?: HeadersInit): void;
  send(message: string | Uint8Array): void;
  close(code?: number, reason?: string): void;
}

const handlers = new Handlers<SocketHandler>("socket");

/** Declares a socket. Open it in `onStart`. */
export function onSocket(name: string, options: Gated, handler: SocketHandler): Socket {
  handlers.declare(name, options, handler);
  return {
    open: (url, headers) => host(() => wit.open(name, text(String(url)), toHeaders(headers))),
    send: (message) => host(() => wit.send(name, data(message))),
    close: (code = 1000, reason = "") => host(() => wit.close(name, unsigned(code, 0xffff), text(reason))),
  };
}

export const socketExports = {
  socketOpened: (name: string) => void settle(handlers.get(name).opened?.()),
  socketMessage: (name: string, message: Data) => void settle(handlers.get(name).message?.(message.val)),
  socketClosed: (name: string, closure: object) => void settle(handlers.get(name).closed?.(plain(closure))),
};
