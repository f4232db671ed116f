/** The call that is running. */

import * as wit from "vivarium:plugin/call@0.1.1";
import { host, oneOf, optionalText, text } from "./host.js";
import { running } from "./runtime/loop.js";

/** The same each time that the host runs this call again, so it serves as an idempotency key. */
export const id = (): string => host(wit.id);

/** The subscriber on whose behalf the call runs, if any. */
export const caller = (): string | undefined => host(wit.caller) ?? undefined;

/** The feature sets that are enabled for this call. */
export const featureSets = (): string[] => host(wit.featureSets);

const parameters = () => JSON.parse(running.parameters ?? "{}");

/** The `_meta` of the request that called this tool. */
export const meta = (): Record<string, unknown> | undefined => parameters()._meta;

/** What the agent keeps for this plugin, from the `state` of an earlier reply (MCPL §8.4). */
export const state = (): unknown => parameters().state;

/** The checkpoint that the agent believes to be the latest. */
export const checkpoint = (): string | undefined => parameters().checkpoint;

/** Tells the agent how far the call has come, if it asked. Dropped unless `done` has risen. */
export function progress(done: number, total?: number, message?: string): void {
  host(() => wit.progress(Number(done), total === undefined ? null : Number(total), optionalText(message)));
}

/** Writes to the host's log, as `console` does, and to an agent that asked for this level. */
export function log(level: "debug" | "info" | "warning" | "error", message: string): void {
  host(() => wit.log(oneOf(level, "debug", "info", "warning", "error"), text(message)));
}

/** Commits what the call has done so far. A later failure does not undo it, and the host will not rerun the call. */
export const commit = (): void => host(wit.commit);

/** Answers the agent now with a task, which it polls while the call goes on. Throws if the agent has no tasks. */
export const becomeTask = (): void => host(wit.becomeTask);

/** Makes the error that this call throws one of the protocol, in place of a result for the model. */
export const escalate = (): void => host(wit.escalate);
