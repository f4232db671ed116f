import * as wit from "vivarium:plugin/store@0.1.1";
import { bytes, describe, host, optionalText, text } from "./host.js";

const PAGE = 256;

const decode = <T>(value: Uint8Array): T => JSON.parse(new TextDecoder().decode(value));

/** Durable keys with JSON values of up to 1 MiB. A call sees its own writes at once, and others when it commits. */
export class Bucket<Value = unknown> {
  readonly name: string;

  /** A feature set with `rollback = true` owns the bucket of its name. */
  constructor(name: string) {
    this.name = text(name);
  }

  get<T extends Value = Value>(key: string): T | undefined {
    const value = this.getBytes(key);
    return value && decode<T>(value);
  }

  set(key: string, value: Value): void {
    const json = JSON.stringify(value);
    if (json === undefined)
      throw new TypeError(`The value for ${describe(key)} is not JSON. Use \`delete\` to remove it.`);
    this.setBytes(key, bytes(json));
  }

  delete(key: string): void {
    host(() => wit.delete(this.name, text(key)));
  }

  getBytes(key: string): Uint8Array<ArrayBuffer> | undefined {
    return host(() => wit.get(this.name, text(key))) ?? undefined;
  }

  setBytes(key: string, value: Uint8Array): void {
    host(() => wit.set(this.name, text(key), bytes(value)));
  }

  /** The keys that start with `prefix` and sort after `after`, in the order of their UTF-8. */
  *keys(prefix = "", after?: string): Generator<string, void> {
    for (const { key } of this.#scan(prefix, after)) yield key;
  }

  /** As `keys`, with the values. */
  *entries<T extends Value = Value>(prefix = "", after?: string): Generator<[string, T], void> {
    for (const { key, value } of this.#scan(prefix, after)) yield [key, decode<T>(value)];
  }

  *#scan(prefix: string, after: string | undefined) {
    do {
      const page = host(() => wit.scan(this.name, text(prefix), optionalText(after), PAGE));
      yield* page;
      after = page.at(-1)?.key;
    } while (after !== undefined);
  }
}

/** The default bucket. */
export const store: Bucket = new Bucket("");
