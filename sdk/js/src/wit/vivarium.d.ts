// `vivarium:plugin` as componentize-qjs presents it. An absent option is null, and a failed result is thrown.

declare module "vivarium:plugin/types@0.1.1" {
  export type Option<T> = T | null | undefined;
  export type Variant<Cases> = { [Tag in keyof Cases]: { tag: Tag; val: Cases[Tag] } }[keyof Cases];
  export type ErrorKind = "denied" | "limit" | "invalid" | "not-found" | "conflict" | "unavailable" | "other";
  export type Failure = { kind: ErrorKind; message: string };
  export type Result<T> = Variant<{ ok: T; err: Failure }>;
  /** A record that mirrors a protocol object. */
  export type Open<Members = unknown> = Members & { extra?: Option<string> };
  type Media = Open<{ data: Uint8Array; mimeType: string }>;
  export type Block = Variant<{
    text: Open<{ text: string }>;
    image: Media;
    audio: Media;
    blob: Open<{ id: string; disposition: "reference" | "never" }>;
    other: string;
  }>;
  export type Data = Variant<{ text: string; binary: Uint8Array }>;
  export type Header = [string, Uint8Array];
  export type HttpRequest = { method: string; url: string; headers: Header[]; body: Uint8Array };
  export type HttpResponse = { status: number; headers: Header[]; body: Uint8Array };
}

declare module "vivarium:plugin/ask@0.1.1" {
  import type { Block, Open, Option, Variant } from "vivarium:plugin/types@0.1.1";
  export type Elicited = Variant<{
    accepted: Option<string>;
    declined: undefined;
    cancelled: undefined;
    other: string;
  }>;
  type Message = Open<{ role: string; content: Block[] }>;
  type Sampling = { messages: Message[]; systemPrompt: Option<string>; maxTokens: number };
  export function supports(kind: "form" | "url" | "sample" | "roots"): boolean;
  export function elicit(name: string, message: string, schema: string): Elicited;
  export function visit(name: string, message: string, url: string): Elicited;
  export function sample(name: string, sampling: Open<Sampling>): Open<{ content: Block[] }>;
  export function roots(name: string): Open[];
}

declare module "vivarium:plugin/blobs@0.1.1" {
  import type { Option } from "vivarium:plugin/types@0.1.1";
  export type Info = { id: string; name: Option<string>; mimeType: string; size: bigint; digest: string };
  type Options = { name: Option<string>; mimeType: string; keepSeconds: Option<bigint> };
  export function create(options: Options): Disposable & { write(bytes: Uint8Array): void; finish(): Info };
  export function open(id: string): Disposable & { info(): Info; read(length: number): Uint8Array };
  function remove(id: string): void;
  export { remove as delete };
}

declare module "vivarium:plugin/call@0.1.1" {
  import type { Option } from "vivarium:plugin/types@0.1.1";
  export function id(): string;
  export function caller(): Option<string>;
  export function featureSets(): string[];
  export function progress(done: number, total: Option<number>, message: Option<string>): void;
  export function log(level: "debug" | "info" | "warning" | "error", message: string): void;
  export function becomeTask(): void;
  export function escalate(): void;
  export function commit(): void;
}

declare module "vivarium:plugin/changes@0.1.1" {
  export function resourceUpdated(uri: string): void;
  export function resourceListChanged(): void;
  export function replaceOffering(tools: object[], prompts: object[], resources: object[], templates: object[]): void;
}

declare module "vivarium:plugin/channels@0.1.1" {
  import type { Block, Open, Option } from "vivarium:plugin/types@0.1.1";
  export type Channel = Open<{
    id: string;
    label: string;
    direction: { tag: "inbound" | "outbound" | "bidirectional" };
    address: Option<string>;
    metadata: Option<string>;
  }>;
  type Incoming = Open<{
    channelId: string;
    messageId: string;
    threadId: Option<string>;
    author: Open<{ id: string; name: string }>;
    timestamp: Option<bigint>;
    content: Block[];
    tags: string[];
    metadata: Option<string>;
  }>;
  export function declare(handler: string, channels: Channel[]): void;
  export function deliver(message: Incoming): void;
}

declare module "vivarium:plugin/events@0.1.1" {
  import type { Block, Open, Option } from "vivarium:plugin/types@0.1.1";
  type Event = {
    featureSet: Option<string>;
    content: Block[];
    tags: string[];
    origin: Option<string>;
    audience: "caller" | "everyone";
  };
  export function push(event: Open<Event>): string;
}

declare module "vivarium:plugin/inference@0.1.1" {
  import type { Open, Option } from "vivarium:plugin/types@0.1.1";
  type Request = {
    handler: string;
    chunkHandler: Option<string>;
    messages: Open<{ role: string; text: string }>[];
    conversationId: Option<string>;
    maxTokens: Option<number>;
    temperature: Option<number>;
    preferences: Option<string>;
    payload: string;
  };
  export function request(request: Open<Request>): string;
  export function modelInfo(): Open;
}

declare module "vivarium:plugin/requests@0.1.1" {
  import type { HttpRequest, Option } from "vivarium:plugin/types@0.1.1";
  type Request = {
    name: Option<string>;
    handler: string;
    http: HttpRequest;
    timeoutMs: Option<number>;
    payload: string;
  };
  export function send(request: Request): string;
  export function cancel(name: string): void;
}

declare module "vivarium:plugin/settings@0.1.1" {
  export function get(name: string): string | null;
  export function secret(name: string): string;
}

declare module "vivarium:plugin/sockets@0.1.1" {
  import type { Data, Header } from "vivarium:plugin/types@0.1.1";
  export function open(name: string, url: string, headers: Header[]): void;
  export function send(name: string, message: Data): void;
  export function close(name: string, code: number, reason: string): void;
}

declare module "vivarium:plugin/store@0.1.1" {
  import type { Option } from "vivarium:plugin/types@0.1.1";
  type Entry = { key: string; value: Uint8Array };
  export function get(bucket: string, key: string): Uint8Array<ArrayBuffer> | null;
  export function set(bucket: string, key: string, value: Uint8Array): void;
  export function scan(bucket: string, prefix: string, after: Option<string>, limit: number): Entry[];
  function remove(bucket: string, key: string): void;
  export { remove as delete };
}

declare module "vivarium:plugin/timers@0.1.1" {
  import type { Option, Variant } from "vivarium:plugin/types@0.1.1";
  export type Schedule = Variant<{
    after: bigint;
    at: bigint;
    every: bigint;
    cron: { expression: string; zone: string };
  }>;
  export function set(timer: { name: Option<string>; handler: string; schedule: Schedule; payload: string }): string;
  export function cancel(name: string): void;
}
