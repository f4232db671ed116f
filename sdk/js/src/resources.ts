import { PluginError } from "./error.js";
import { data, extra, optionalText, text } from "./host.js";
import { type Completer, completers } from "./prompts.js";
import { type Awaitable, type Described, Handlers, listing, Registry, requireHandler } from "./registry.js";
import { settle } from "./runtime/promise.js";

/** A resource in a list. */
export interface Entry extends Described {
  uri: string;
  name: string;
  mimeType?: string;
}

export interface Page {
  entries: Entry[];
  nextCursor?: string;
}

/** One part of a resource. Its `uri` and `mimeType` default to the resource's. */
export interface Contents {
  body: string | Uint8Array;
  uri?: string;
  mimeType?: string;
  _meta?: object;
}

type Lister = (cursor: string | undefined) => Awaitable<Entry[] | Page>;
type Part = string | Uint8Array | Contents;
type Read = Part | Part[] | undefined | null;

interface ResourceOptions<Uri> extends Described {
  /** In a template, `{name}` matches within a path segment, `{+name}` anything, and a final `{?a,b}` a query. */
  uri: Uri;
  mimeType?: string;
  /** Lists the resources that now fit the template. */
  list?: Lister;
  complete?: Completer;
}

type Split<Names> = Names extends `${infer First},${infer Rest}` ? First | Split<Rest> : Names & string;
type Variable<Expression extends string> = Expression extends `?${infer Names}`
  ? Partial<Record<Split<Names>, string>>
  : Record<Expression extends `+${infer Name}` ? Name : Expression, string>;
type Variables<Uri> = Uri extends `${string}{${infer Expression}}${infer Rest}`
  ? Variable<Expression> & Variables<Rest>
  : unknown;

const resources = new Registry<{ entry: Entry; read(variables: never, uri: string): Awaitable<Read> }>("resource");
const listers = new Handlers<Lister>("resource-list");

/** Declares a resource, or a template if its URI has variables. Return undefined for "not found". */
export function resource<const Uri extends string>(
  name: string,
  options: ResourceOptions<Uri>,
  read: (variables: Variables<Uri>, uri: string) => Awaitable<Read>,
): void {
  requireHandler(name, read);
  resources.add(name, { entry: { ...options, name }, read });
  if (options.list) listers.declare(name, options, options.list);
  if (options.complete) completers.declare(name, options, options.complete);
}

function toEntry(entry: Entry) {
  const { name, uri, mimeType, title } = entry;
  return { ...listing(name, entry), uri: text(uri), mimeType: optionalText(mimeType), extra: extra({ title }) };
}

function toContents(part: Part) {
  const { body, uri, mimeType, _meta }: Contents =
    typeof part === "string" || part instanceof Uint8Array ? { body: part } : part;
  return { body: data(body), uri: optionalText(uri), mimeType: optionalText(mimeType), extra: extra({ _meta }) };
}

export function describeResources() {
  const all = resources.all().map(({ entry }) => toEntry(entry));
  return {
    resources: all.filter(({ uri }) => !uri.includes("{")),
    templates: all.filter(({ uri }) => uri.includes("{")).map((entry) => ({ ...entry, uriTemplate: entry.uri })),
  };
}

export const resourceExports = {
  read(name: string, uri: string, variables: [string, string][]) {
    const found = settle(resources.get(name).read(Object.fromEntries(variables) as never, uri));
    if (found === undefined || found === null) throw new PluginError(`There is no ${uri}`, { kind: "not-found" });
    return { contents: (Array.isArray(found) ? found : [found]).map(toContents), extra: null };
  },

  list(name: string, cursor: string | null) {
    const listed = settle(listers.get(name)(cursor ?? undefined));
    const { entries, nextCursor }: Page = Array.isArray(listed) ? { entries: listed } : listed;
    return { entries: entries.map(toEntry), nextCursor: optionalText(nextCursor) };
  },
};
