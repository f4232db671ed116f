import type { Block as HostBlock, Open } from "vivarium:plugin/types@0.1.1";
import { type Content, textOf, toBlock, toBlocks } from "./content.js";
import { PluginError } from "./error.js";
import { extra, json } from "./host.js";
import { type Awaitable, type Described, listing, Registry, requireHandler } from "./registry.js";
import { running } from "./runtime/loop.js";
import { settle } from "./runtime/promise.js";
import { type Infer, type JsonSchema, jsonSchema, objectSchema, parse, type Schema, warm } from "./schema.js";

export interface ToolOptions<Input = Schema, Output = Schema> extends Described {
  /** The schema of the arguments, an object. Without it the tool takes none. */
  input?: Input;
  /**
   * The schema of what the handler returns, which then goes out as `structuredContent` and as text.
   * Anything but an object goes out as `{"result": VALUE}`.
   */
  output?: Output;
  readOnly?: boolean;
  destructive?: boolean;
  idempotent?: boolean;
  openWorld?: boolean;
  /** MCPL tool classes, such as `"web"`. */
  classes?: string[];
  _meta?: object;
}

/** A tool's whole result, as MCP has it. */
export interface Reply {
  content: Content;
  structuredContent?: object;
  /** The same as throwing a `PluginError` with the content's text. */
  isError?: boolean;
  /** For the agent to keep, and to hand back as `call.state()` (MCPL §8.3). */
  state?: { checkpoint: string; parent: string | null; data: unknown };
  _meta?: object;
}

type Returned<Output> = Output extends Schema ? Infer<Output, "input", unknown> : Content | Reply | void;
type Result = Open<{ content: HostBlock[]; structured: string | null | undefined }>;

interface Tool {
  listed: { name: string };
  run(args: unknown): Result;
}

const tools = new Registry<Tool>("tool");

/** Declares a tool. An exception becomes a result with `isError`, and nothing that the call did is committed. */
export function tool<Input extends Schema = JsonSchema, Output extends Schema | undefined = undefined>(
  name: string,
  options: ToolOptions<Input, Output>,
  handler: (args: Infer<Input, "output">) => Awaitable<Returned<Output>>,
): void {
  requireHandler(name, handler);
  const { input, output } = options;
  const structure = output && structured(output);
  const respond = structure?.respond ?? reply;
  warm(input);
  const listed = {
    ...listing(name, options),
    inputSchema: json(objectSchema(input, `the tool "${name}"`)),
    outputSchema: json(structure?.schema),
    extra: members(options),
  };
  tools.add(name, { listed, run: (args) => respond(settle(handler(parse(input, args, "arguments")))) });
}

function members({
  title,
  readOnly,
  destructive,
  idempotent,
  openWorld,
  classes,
  _meta,
}: ToolOptions<unknown, unknown>) {
  const hints = {
    readOnlyHint: readOnly,
    destructiveHint: destructive,
    idempotentHint: idempotent,
    openWorldHint: openWorld,
  };
  return extra({
    title,
    annotations: extra(hints) && hints,
    _meta: classes ? { ..._meta, "mcpl/class": classes } : _meta,
  });
}

/** The schema decides whether results are wrapped, never the value, so that they all fit it. */
function structured(output: Schema) {
  const own = jsonSchema(output, "output");
  const isObject = own.type === "object";
  const moved = (key: string, value: unknown) =>
    key === "$ref" && typeof value === "string" ? value.replace(/^#(?=\/|$)/, "#/properties/result") : value;
  const wrapped = {
    type: "object",
    properties: { result: JSON.parse(JSON.stringify(own, moved)) },
    required: ["result"],
  };
  warm(output);
  return {
    schema: isObject ? own : wrapped,
    respond(returned: unknown): Result {
      const result = parse(output, returned, "result");
      const text = JSON.stringify(isObject ? result : { result });
      return { content: toBlocks(text), structured: text, extra: null };
    },
  };
}

function reply(returned: unknown): Result {
  if (typeof returned === "string") return { content: [toBlock(returned)], structured: null, extra: null };
  if (typeof returned !== "object" || !returned || !("content" in returned)) {
    return { content: returned === undefined ? [] : toBlocks(returned as Content), structured: null, extra: null };
  }
  const { content, structuredContent, isError, ...rest } = returned as Reply;
  if (isError) throw new PluginError(textOf(content));
  const structured = structuredContent === undefined ? null : json(structuredContent);
  return { content: toBlocks(content), structured, extra: Object.keys(rest).length ? extra(rest) : null };
}

export const describeTools = () => tools.all().map((tool) => tool.listed);

export const toolExports = {
  call(name: string, args: string, parameters: string | null): Result {
    running.parameters = parameters;
    return tools.get(name).run(JSON.parse(args));
  },
};
