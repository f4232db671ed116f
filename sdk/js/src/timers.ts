import * as wit from "vivarium:plugin/timers@0.1.1";
import { host, optionalText, pack, text, u64, unpack } from "./host.js";
import { type Awaitable, type Gated, Handlers } from "./registry.js";
import { settle } from "./runtime/promise.js";

export interface Fired {
  name: string;
  due: Date;
}

interface Named {
  /** Replaces the timer of this name. */
  name?: string;
}

/** Sets durable timers for one handler, when the call commits. Each method returns the timer's name. */
export interface Timers<Payload> {
  after(milliseconds: number, payload: Payload, options?: Named): string;
  at(time: Date | number, payload: Payload, options?: Named): string;
  /** Setting a named one again, unchanged, keeps its next firing. */
  every(milliseconds: number, payload: Payload, options?: Named): string;
  /** Five fields, or six with seconds first, in a zone such as `Europe/Paris`. */
  cron(expression: string, zone: string, payload: Payload, options?: Named): string;
  cancel(name: string): void;
}

const handlers = new Handlers<(payload: never, fired: Fired) => Awaitable<unknown>>("timer");

/** Declares what runs when a timer is due. The payload is kept as JSON. If it throws, the host tries again later. */
export function onTimer<Payload = void>(
  handler: string,
  options: Gated,
  run: (payload: Payload, fired: Fired) => Awaitable<unknown>,
): Timers<Payload> {
  handlers.declare(handler, options, run);
  const set = (schedule: wit.Schedule, payload: Payload, { name }: Named = {}) =>
    host(() => wit.set({ name: optionalText(name), handler, schedule, payload: pack(payload) }));
  return {
    after: (delay, ...rest) => set({ tag: "after", val: u64(delay) }, ...rest),
    at: (time, ...rest) => set({ tag: "at", val: u64(time) }, ...rest),
    every: (period, ...rest) => set({ tag: "every", val: u64(period) }, ...rest),
    cron: (expression, zone, ...rest) =>
      set({ tag: "cron", val: { expression: text(expression), zone: text(zone) } }, ...rest),
    cancel: (name) => host(() => wit.cancel(text(name))),
  };
}

export const timerExports = {
  timer(handler: string, { name, payload, due }: { name: string; payload: string; due: bigint }): void {
    settle(handlers.get(handler)(unpack<never>(payload), { name, due: new Date(Number(due)) }));
  },
};
