/** Large or binary data, which the host keeps. Return a blob from a tool, or put it in an event, to send a reference. */

import * as wit from "vivarium:plugin/blobs@0.1.1";
import type { StoredBlob } from "./content.js";
import { bytes, host, optionalText, plain, text, u64 } from "./host.js";
import { concat } from "./web/encoding.js";

const CHUNK = 2 ** 20;

export interface BlobOptions {
  /** A label for people, never a path. */
  name?: string;
  /** `application/octet-stream` by default. */
  mimeType?: string;
  /** One hour by default. An event keeps its blobs until an hour after it is settled. */
  keepSeconds?: number;
}

export interface Writer {
  write(data: string | Uint8Array): void;
  /** Ends the blob, which then exists if the call commits. Without this it is discarded. */
  finish(): StoredBlob;
}

/** Iterating gives the bytes in pieces of up to 1 MiB. They can be read once, within this call. */
export interface Reader extends Iterable<Uint8Array> {
  blob: StoredBlob;
  bytes(): Uint8Array;
  text(): string;
}

const stored = (info: wit.Info): StoredBlob => ({ ...plain<StoredBlob>(info), type: "blob" });

/** Starts a blob that need never be whole in memory. */
export function create({ name, mimeType = "application/octet-stream", keepSeconds }: BlobOptions = {}): Writer {
  const keep = keepSeconds === undefined ? null : u64(keepSeconds);
  const writer = host(() => wit.create({ name: optionalText(name), mimeType: text(mimeType), keepSeconds: keep }));
  return {
    write(data) {
      const all = bytes(data);
      for (let at = 0; at < all.length; at += CHUNK) host(() => writer.write(all.subarray(at, at + CHUNK)));
    },
    finish: () => stored(host(() => writer.finish())),
  };
}

/** Makes a blob in one step. */
export function write(data: string | Uint8Array, options?: BlobOptions): StoredBlob {
  const writer = create(options);
  writer.write(data);
  return writer.finish();
}

/** Throws `not-found` unless the blob is this deployment's and has not expired. */
export function open(id: string): Reader {
  const reader = host(() => wit.open(text(id)));
  function* pieces() {
    for (let piece; (piece = host(() => reader.read(CHUNK))).length;) yield piece;
  }
  const all = () => concat([...pieces()]);
  return {
    blob: stored(reader.info()),
    [Symbol.iterator]: pieces,
    bytes: all,
    text: () => new TextDecoder().decode(all()),
  };
}

/** Deletes the blob when the call commits, or once no undelivered event refers to it. */
export const remove = (id: string): void => host(() => wit.delete(text(id)));
