import * as wit from "vivarium:plugin/inference@0.1.1";
import type { Open, Result } from "vivarium:plugin/types@0.1.1";
import type { PluginError } from "./error.js";
import { extra, host, json, optionalText, pack, plain, refusal, text, u32, unpack } from "./host.js";
import { type Awaitable, type Gated, Handlers } from "./registry.js";
import { settle } from "./runtime/promise.js";

export interface Model {
  id: string;
  vendor?: string;
  contextWindow?: number;
  capabilities: string[];
}

export interface Usage {
  inputTokens?: number;
  outputTokens?: number;
}

export interface Completion {
  text: string;
  model?: string;
  finishReason?: string;
  usage?: Usage;
}

export interface InferenceRequest {
  /** A string is one message from the user. */
  messages: string | { role: "user" | "assistant"; text: string }[];
  conversationId?: string;
  maxTokens?: number;
  temperature?: number;
  /** Further hints, such as `model`, which the agent may ignore. */
  preferences?: object;
}

/** It has an error if the agent refused or never answered. */
export type InferenceAnswer = { id: string } & (
  { completion: Completion; error?: undefined } | { completion?: undefined; error: PluginError }
);

export interface Inference<Payload> {
  /** Queues a request for after the commit, and returns its id. Needs `inferenceRequest`; a hook cannot make one. */
  request(request: InferenceRequest, payload: Payload): string;
}

type OnChunk<Payload> = (chunk: { id: string; delta: string }, payload: Payload) => Awaitable<unknown>;

const answers = new Handlers<(answer: InferenceAnswer, payload: never) => Awaitable<unknown>>("inference");
const chunks = new Handlers<OnChunk<never>>("inference-chunk");

/**
 * Declares what runs when the agent's model has answered. With `chunk`, the answer also comes in pieces where
 * `inferenceRequest.streaming` is granted.
 */
export function onInference<Payload = void>(
  handler: string,
  options: Gated & { chunk?: OnChunk<Payload> },
  run: (answer: InferenceAnswer, payload: Payload) => Awaitable<unknown>,
): Inference<Payload> {
  answers.declare(handler, options, run);
  if (options.chunk) chunks.declare(handler, options, options.chunk);
  return {
    request({ messages, conversationId, maxTokens, temperature, preferences, ...rest }, payload) {
      const said = typeof messages === "string" ? [{ role: "user", text: messages }] : messages;
      return host(() =>
        wit.request({
          handler,
          chunkHandler: options.chunk && handler,
          messages: said.map((message) => ({ role: text(message.role), text: text(message.text) })),
          conversationId: optionalText(conversationId),
          maxTokens: maxTokens === undefined ? null : u32(maxTokens),
          temperature: temperature === undefined ? null : Number(temperature),
          preferences: json(preferences),
          payload: pack(payload),
          extra: extra(rest),
        }),
      );
    },
  };
}

/** What the agent last said of its model. Needs `modelInfo`. */
export const modelInfo = (): Model => plain(host(wit.modelInfo));

export const inferenceExports = {
  chunk(handler: string, id: string, payload: string, delta: string): void {
    settle(chunks.get(handler)({ id, delta }, unpack<never>(payload)));
  },

  done(handler: string, id: string, payload: string, { tag, val }: Result<Open<object>>): void {
    const outcome = tag === "ok" ? { completion: plain<Completion>(val) } : { error: refusal(val) };
    settle(answers.get(handler)({ id, ...outcome }, unpack<never>(payload)));
  },
};
