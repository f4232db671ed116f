/**
 * Questions for the agent or its user, from a tool, a prompt or a resource.
 *
 * The first time, each function rejects and the call ends uncommitted. The host gets the answer and runs the call
 * again from the top, and then the function resolves. So ask before writing a file or sending a request. Questions
 * in one `Promise.all` go out together. `name` tells a call's questions apart.
 */

import * as wit from "vivarium:plugin/ask@0.1.1";
import { type Block, type Content, fromBlock, textOf, toBlocks } from "./content.js";
import { extra, host, oneOf, optionalText, plain, text, u32 } from "./host.js";
import type { PromptMessage } from "./prompts.js";
import { type Infer, objectSchema, parse, type Schema } from "./schema.js";

export type Answer<T> = { action: "accept"; content: T } | { action: "decline" | "cancel"; content?: undefined };

export interface Sampling {
  /** A string is one message from the user. */
  messages: string | { role: PromptMessage["role"]; content: Content }[];
  maxTokens: number;
  systemPrompt?: string;
  temperature?: number;
  stopSequences?: string[];
  modelPreferences?: object;
}

export interface Sampled {
  text: string;
  content: Block[];
  model: string;
  stopReason?: string;
}

export interface Root {
  uri: string;
  name?: string;
}

/** Whether the agent takes this kind of question. */
export function supports(kind: "form" | "url" | "sample" | "roots"): boolean {
  return host(() => wit.supports(oneOf(kind, "form", "url", "sample", "roots")));
}

function answer<T>(elicited: wit.Elicited, schema?: Schema): Answer<T> {
  if (elicited.tag !== "accepted") return { action: elicited.tag === "declined" ? "decline" : "cancel" };
  return { action: "accept", content: parse(schema, JSON.parse(elicited.val ?? "{}"), "answer") };
}

/** Has the user fill in an object of strings, numbers, booleans and choices. Never ask for a password this way. */
export async function form<S extends Schema>(
  name: string,
  message: string,
  schema: S,
): Promise<Answer<Infer<S, "output">>> {
  const { type, properties, required } = objectSchema(schema, `the question "${name}"`);
  const requested = JSON.stringify({ type, properties, required });
  return answer(
    host(() => wit.elicit(text(name), text(message), requested)),
    schema,
  );
}

/** Whether the user agrees. */
export async function confirm(name: string, message: string): Promise<boolean> {
  return (await form(name, message, { type: "object" })).action === "accept";
}

/** Offers the user a page to open, for what must not pass through the client. */
export async function visit(name: string, message: string, url: string | URL): Promise<Answer<unknown>["action"]> {
  return answer(host(() => wit.visit(text(name), text(message), text(String(url))))).action;
}

/** Has the agent's model answer. */
export async function sample(name: string, sampling: Sampling): Promise<Sampled> {
  const { messages, maxTokens, systemPrompt, ...rest } = sampling;
  const said = typeof messages === "string" ? [{ role: "user", content: messages }] : messages;
  const sampled = host(() =>
    wit.sample(text(name), {
      messages: said.map(({ role, content }) => ({ role: text(role), content: toBlocks(content), extra: undefined })),
      maxTokens: u32(maxTokens),
      systemPrompt: optionalText(systemPrompt),
      extra: extra(rest),
    }),
  );
  const content = sampled.content.map(fromBlock);
  return { ...plain<Sampled>(sampled), content, text: textOf(content) };
}

/** Where the agent is working. Knowing a folder gives no access to it. */
export async function roots(name: string): Promise<Root[]> {
  return host(() => wit.roots(text(name))).map(plain<Root>);
}
