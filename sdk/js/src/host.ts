// Values on their way to and from the host. The engine traps on one of the wrong type, so they are checked first.

import type { Data, Failure, Open } from "vivarium:plugin/types@0.1.1";
import { PluginError } from "./error.js";

/** The top level of every module runs once, in `vivarium build`, and each instance starts from the memory it left. */
export const phase = { isBuilding: true };

export function requireCall(what: string): void {
  if (phase.isBuilding) {
    throw new Error(`${what} works only inside a handler. The top level of a module runs once, when it is built.`);
  }
}

/** What an import threw for the `err` of its result. */
export function payloadOf<T>(thrown: unknown): T {
  if (thrown instanceof Error && "payload" in thrown) return thrown.payload as T;
  throw thrown;
}

export function refusal({ kind, message }: Failure): PluginError {
  return new PluginError(message, { kind });
}

/** Calls an import of `vivarium:plugin`. */
export function host<T>(use: () => T): T {
  requireCall("The host");
  try {
    return use();
  } catch (thrown) {
    throw refusal(payloadOf(thrown));
  }
}

/** Half of a surrogate pair, which `slice` can leave, becomes U+FFFD. */
export function text(value: string): string {
  if (typeof value !== "string") throw new TypeError(`Expected a string, not ${describe(value)}`);
  return value.toWellFormed();
}

export function optionalText(value: string | undefined): string | undefined {
  return value === undefined || value === null ? undefined : text(value);
}

export function oneOf<const T extends string>(value: T, ...choices: T[]): T {
  if (!choices.includes(value)) throw new TypeError(`Expected one of ${choices.join(", ")}, not ${describe(value)}`);
  return value;
}

/** Rounds up. */
export function unsigned(value: number, most = Number.MAX_SAFE_INTEGER): number {
  if (typeof value !== "number" || !(value >= 0 && value <= most)) {
    throw new RangeError(`Expected a number from 0 to ${most}, not ${describe(value)}`);
  }
  return Math.ceil(value);
}

export const u32 = (value: number): number => unsigned(value, 2 ** 32 - 1);
export const u64 = (value: number | Date): bigint => BigInt(unsigned(value instanceof Date ? value.getTime() : value));

export function bytes(value: string | Uint8Array): Uint8Array {
  return value instanceof Uint8Array ? value : new TextEncoder().encode(text(value));
}

export function data(value: string | Uint8Array): Data {
  return value instanceof Uint8Array ? { tag: "binary", val: value } : { tag: "text", val: text(value) };
}

export function describe(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  return typeof value === "object" && value ? `an object with {${Object.keys(value).join(", ")}}` : String(value);
}

/** Undefined stays so, which the host takes for none. */
export function json(value: unknown): string | undefined {
  return JSON.stringify(value);
}

/** The members that a record does not name, as its `extra`. */
export function extra(members: object): string | undefined {
  const all = JSON.stringify(members);
  return all === "{}" ? undefined : all;
}

/** A payload keeps the difference between null and undefined. */
export const pack = (payload: unknown): string => json(payload) ?? "";
export const unpack = <T>(payload: string): T => (payload ? JSON.parse(payload) : undefined) as T;

/** A record from the host as a plain object: no nulls, no BigInts, and `extra` spread among the members. */
export function plain<T>({ extra, ...named }: Open<object>): T {
  const members = Object.entries(named).filter(([, value]) => value !== null && value !== undefined);
  const convert = (value: unknown) => {
    if (typeof value === "bigint") return Number(value);
    return typeof value === "object" && value && "extra" in value ? plain(value as Open<object>) : value;
  };
  return { ...JSON.parse(extra ?? "{}"), ...Object.fromEntries(members.map(([key, value]) => [key, convert(value)])) };
}
