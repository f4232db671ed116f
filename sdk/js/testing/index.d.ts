/**
 * Tests that run a plugin in the real host, from any test runner on Node.
 *
 * Each harness has an empty store, each call gets a fresh instance, and timers fire only when told.
 * The host is `$VIVARIUM`, or `vivarium` on PATH, and its log goes to standard error.
 */

type Json = Record<string, unknown>;

/** By the question's name: `true`, `false`, a form's values, or MCP's whole result. */
type Answers = Record<string, boolean | Json>;

export interface Options {
  /** A plugin file. By default `$VIVARIUM_PLUGIN`, or else the project in the current folder, built once. */
  plugin?: string;
  /** Flags of `vivarium run`, such as `["--net", "https://example.com"]`. */
  flags?: string[];
}

export interface ToolResult {
  /** Its text blocks, one to a line. */
  text: string;
  content: Json[];
  structuredContent?: Json;
}

export interface PushedEvent {
  featureSet: string;
  tags: string[];
  text: string;
  content: Json[];
}

export interface Delivery {
  /** The body as JSON, with its `Content-Type`. */
  json?: unknown;
  body?: string | Uint8Array;
  headers?: Record<string, string>;
  /** POST by default. */
  method?: string;
  /** Such as `a=1&b=2`. */
  query?: string;
  /** With false it goes as given, without the signature or the token that the harness otherwise adds. */
  sign?: boolean;
  /** The time to sign, in seconds since 1970. By default it is now. */
  timestamp?: number;
  /** The id to sign, if the sender has one in a header. By default it is a new one. */
  id?: string;
}

export interface Harness extends AsyncDisposable {
  /** Rejects with the tool's message if it fails. */
  call(tool: string, args?: Json, answers?: Answers): Promise<ToolResult>;
  /** Any MCP or MCPL request, such as `resources/read`. */
  request(method: string, params?: Json, answers?: Answers): Promise<Json>;
  /** Replaces the grant, which at first has everything, and gives the receipt. */
  grant(grant: { features?: string[]; capabilities?: string[] }): Promise<Json>;
  /** Soonest first. `due` is in milliseconds since 1970. */
  timers(): Promise<{ name: string; due: number }[]>;
  /** By default, the one that is due first. */
  fireTimer(name?: string): Promise<void>;
  /** Sends a webhook as its true sender would, and gives the host's response, whatever its status. */
  webhook(name: string, delivery?: Delivery): Promise<Response>;
  /** Null if none comes in time, which is two seconds by default. */
  nextEvent(timeoutMs?: number): Promise<PushedEvent | null>;
  /** The next incoming channel message. */
  nextMessage(timeoutMs?: number): Promise<(Json & { text: string }) | null>;
  /** Answers the plugin's oldest inference request, and gives that request. */
  answerInference(text: string, timeoutMs?: number): Promise<Json>;
  /** Stops the host and removes its data. An idle host does not keep Node running, and ends with it. */
  close(): Promise<void>;
}

export function start(options?: Options): Promise<Harness>;
