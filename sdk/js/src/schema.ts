// Standard Schema and Standard JSON Schema (standardschema.dev), or a plain JSON Schema.

import { PluginError } from "./error.js";
import { settle } from "./runtime/promise.js";

type Side = "input" | "output";
type Issue = { message: string; path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined };
type Verdict = { value?: unknown; issues?: readonly Issue[] | undefined };

interface StandardSchema {
  "~standard": {
    vendor: string;
    validate: (value: unknown) => Verdict | Promise<Verdict>;
    jsonSchema: Record<Side, (options: { target: "draft-2020-12" }) => Record<string, unknown>>;
    types?: Record<Side, unknown> | undefined;
  };
}

export interface JsonSchema {
  [keyword: string]: unknown;
  "~standard"?: never;
}

/** From zod 4.2, ArkType or any other library with Standard JSON Schema, or a plain JSON Schema. */
export type Schema = StandardSchema | JsonSchema;

/** What goes into a schema or comes out of it; `Otherwise` for a plain one. */
export type Infer<S, Of extends Side, Otherwise = Record<string, unknown>> = S extends StandardSchema
  ? NonNullable<S["~standard"]["types"]>[Of]
  : Otherwise;

export function jsonSchema(schema: Schema, side: Side): JsonSchema {
  const standard = schema["~standard"];
  if (standard && !standard.jsonSchema) {
    throw new TypeError(
      `This ${standard.vendor} schema has no JSON Schema. Use zod 4.2 or later (not zod/mini), or wrap a Valibot ` +
        "schema in toStandardJsonSchema from @valibot/to-json-schema.",
    );
  }
  const result = { ...(standard ? standard.jsonSchema[side]({ target: "draft-2020-12" }) : (schema as JsonSchema)) };
  // It is MCP's default, and validators for older drafts refuse to see it named.
  if (result.$schema === "https://json-schema.org/draft/2020-12/schema") delete result.$schema;
  return result;
}

/** The schema of arguments or of a form. */
export function objectSchema(schema: Schema | undefined, owner: string): JsonSchema {
  const result = schema ? jsonSchema(schema, "input") : { type: "object", additionalProperties: false };
  if (result.type !== "object") {
    throw new TypeError(`The schema of ${owner} must describe an object, as z.object({ … }) and { type: "object" } do`);
  }
  return { ...result, properties: result.properties ?? {} };
}

/** Applies what JSON Schema cannot say: defaults, refinements and transforms. The host has checked the rest. */
export function parse<T>(schema: Schema | undefined, value: unknown, what: string): T {
  const standard = schema?.["~standard"];
  if (!standard) return value as T;
  const verdict = settle(standard.validate(value));
  if (!verdict.issues) return verdict.value as T;
  throw new PluginError(`Invalid ${what}: ${Array.from(verdict.issues, explain).join("; ")}`, { kind: "invalid" });
}

function explain({ message, path = [] }: Issue): string {
  const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
  return keys.length ? `${keys.join(".")}: ${message}` : message;
}

/** Libraries compile a schema on its first use. Done during the build, that costs no instance anything. */
export function warm(schema: Schema | undefined): void {
  try {
    parse(schema, {}, "nothing");
  } catch {
    // Most schemas refuse an empty object.
  }
}
