import { type Block, toBlock } from "./content.js";
import { extra, oneOf, optionalText, text } from "./host.js";
import { type Awaitable, type Described, Handlers, listing, Registry, requireHandler } from "./registry.js";
import { settle } from "./runtime/promise.js";
import { type Infer, type JsonSchema, objectSchema, parse, type Schema } from "./schema.js";

export interface PromptMessage {
  role: "user" | "assistant";
  content: string | Block;
}

/** An argument or a variable that the user is filling in. */
export interface Typing {
  argument: string;
  typed: string;
  /** The others, as far as they are chosen. */
  context: Record<string, string>;
}

/** The agent gets the first hundred suggestions. */
export type Completer = (typing: Typing) => Awaitable<string[]>;

interface PromptOptions<Input> extends Described {
  /** The schema of the arguments: an object of strings. */
  input?: Input;
  complete?: Completer;
}

type Pairs = [string, string][];

const prompts = new Registry<{ listed: { name: string }; fill(args: object): object }>("prompt");
export const completers = new Handlers<Completer>("completion");

/** Declares a prompt. A string is one message from the user. */
export function prompt<Input extends Schema = JsonSchema>(
  name: string,
  options: PromptOptions<Input>,
  handler: (args: Infer<Input, "output", Record<string, string>>) => Awaitable<string | PromptMessage[]>,
): void {
  requireHandler(name, handler);
  const listed = {
    ...listing(name, options),
    arguments: argumentsOf(objectSchema(options.input, `the prompt "${name}"`)),
    extra: extra({ title: options.title }),
  };
  prompts.add(name, {
    listed,
    fill(args) {
      const filled = settle(handler(parse(options.input, args, "arguments")));
      const messages: PromptMessage[] = typeof filled === "string" ? [{ role: "user", content: filled }] : filled;
      return {
        description: optionalText(options.description),
        messages: messages.map(({ role, content }) => ({
          role: oneOf(role, "user", "assistant"),
          content: toBlock(content),
        })),
      };
    },
  });
  if (options.complete) completers.declare(name, options, options.complete);
}

function argumentsOf(schema: JsonSchema) {
  const required = (schema.required ?? []) as string[];
  return Object.entries(schema.properties as Record<string, Described>).map(([name, { description, title }]) => ({
    name,
    description,
    required: required.includes(name),
    extra: extra({ title }),
  }));
}

export const describePrompts = () => prompts.all().map((prompt) => prompt.listed);

export const promptExports = {
  get: (name: string, args: Pairs) => prompts.get(name).fill(Object.fromEntries(args)),
};

export const completionExports = {
  complete: (name: string, argument: string, typed: string, context: Pairs) =>
    settle(completers.get(name)({ argument, typed, context: Object.fromEntries(context) })).map(text),
};
