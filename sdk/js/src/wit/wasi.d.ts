// As much of WASI 0.2 as the SDK uses. A resource must be disposed of before the one that it came from.

declare module "wasi:io/poll@0.2.12" {
  export type Pollable = Disposable;
  export function poll(pollables: Pollable[]): ArrayLike<number>;
}

declare module "wasi:io/streams@0.2.12" {
  import type { Pollable } from "wasi:io/poll@0.2.12";
  export interface InputStream extends Disposable {
    read(length: bigint): Uint8Array<ArrayBuffer>;
    subscribe(): Pollable;
  }
  export interface OutputStream extends Disposable {
    checkWrite(): bigint;
    write(bytes: Uint8Array): void;
    blockingWriteAndFlush(bytes: Uint8Array): void;
    subscribe(): Pollable;
  }
}

declare module "wasi:cli/environment@0.2.12" {
  export function getEnvironment(): [string, string][];
}

declare module "wasi:cli/stdout@0.2.12" {
  export function getStdout(): import("wasi:io/streams@0.2.12").OutputStream;
}

declare module "wasi:cli/stderr@0.2.12" {
  export function getStderr(): import("wasi:io/streams@0.2.12").OutputStream;
}

declare module "wasi:clocks/monotonic-clock@0.2.12" {
  export function now(): bigint;
  export function subscribeDuration(nanoseconds: bigint): import("wasi:io/poll@0.2.12").Pollable;
}

declare module "wasi:random/random@0.2.12" {
  export function getRandomBytes(length: bigint): Uint8Array;
}

declare module "wasi:filesystem/preopens@0.2.12" {
  type Flags = Record<string, boolean>;
  type Stat = {
    type: string;
    size: bigint;
    dataModificationTimestamp: { seconds: bigint; nanoseconds: number } | null;
  };
  export interface Descriptor extends Disposable {
    openAt(pathFlags: Flags, path: string, openFlags: Flags, flags: Flags): Descriptor;
    read(length: bigint, offset: bigint): [Uint8Array, boolean];
    write(bytes: Uint8Array, offset: bigint): bigint;
    stat(): Stat;
    statAt(pathFlags: Flags, path: string): Stat;
    readDirectory(): Disposable & { readDirectoryEntry(): { type: string; name: string } | null };
    createDirectoryAt(path: string): void;
    removeDirectoryAt(path: string): void;
    unlinkFileAt(path: string): void;
    renameAt(path: string, folder: Descriptor, newPath: string): void;
  }
  export function getDirectories(): [Descriptor, string][];
}

declare module "wasi:http/types@0.2.12" {
  import type { Header, Variant } from "vivarium:plugin/types@0.1.1";
  import type { Pollable } from "wasi:io/poll@0.2.12";
  import type { InputStream, OutputStream } from "wasi:io/streams@0.2.12";
  export type ErrorCode = { tag: string; val?: unknown };
  export function httpErrorCode(error: unknown): ErrorCode | null;
  export class Fields {
    append(name: string, value: Uint8Array): void;
    entries(): Header[];
    [Symbol.dispose](): void;
  }
  export class OutgoingRequest {
    constructor(headers: Fields);
    setMethod(method: { tag: "other"; val: string }): void;
    setScheme(scheme: { tag: string }): void;
    setAuthority(authority: string): void;
    setPathWithQuery(path: string): void;
    body(): OutgoingBody;
    [Symbol.dispose](): void;
  }
  export class OutgoingBody {
    write(): OutputStream;
    static finish(body: OutgoingBody, trailers: null): void;
    [Symbol.dispose](): void;
  }
  export interface IncomingResponse extends Disposable {
    status(): number;
    headers(): Fields;
    consume(): Disposable & { stream(): InputStream };
  }
  export interface FutureIncomingResponse extends Disposable {
    subscribe(): Pollable;
    get(): { tag: "ok"; val: Variant<{ ok: IncomingResponse; err: ErrorCode }> } | null;
  }
}

declare module "wasi:http/outgoing-handler@0.2.12" {
  import type { FutureIncomingResponse, OutgoingRequest } from "wasi:http/types@0.2.12";
  export function handle(request: OutgoingRequest, options: null): FutureIncomingResponse;
}
