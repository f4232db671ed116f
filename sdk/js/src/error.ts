import type { ErrorKind } from "vivarium:plugin/types@0.1.1";

export type { ErrorKind };

/**
 * A failure that the plugin expects: the host refused something, or the agent asked for what cannot be done.
 * The agent sees its message, as with any exception, but no stack trace goes to the log.
 */
export class PluginError extends Error {
  override readonly name = "PluginError";
  /** Let a `conflict` through, so that the host can run the call again. */
  readonly kind: ErrorKind;

  constructor(message: string, options: { kind?: ErrorKind; cause?: unknown } = {}) {
    super(message, options);
    this.kind = options.kind ?? "other";
  }

  /** The kind of the first `PluginError` among an error and its causes. `fetch` rejects with one as the cause. */
  static kindOf(error: unknown): ErrorKind | undefined {
    for (const seen = new Set(); error instanceof Error && !seen.has(error); error = error.cause) {
      if (error instanceof PluginError) return error.kind;
      seen.add(error);
    }
    return undefined;
  }
}
