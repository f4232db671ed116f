import type { Open } from "vivarium:plugin/types@0.1.1";
import { type Content, toBlocks } from "./content.js";
import { extra, json, oneOf, optionalText, plain } from "./host.js";
import type { Model, Usage } from "./inference.js";
import { type Awaitable, type Gated, Handlers } from "./registry.js";
import { settle } from "./runtime/promise.js";

interface AboutInference {
  inferenceId: string;
  conversationId?: string;
  turnIndex?: number;
  model?: Model;
}

export interface Turn extends AboutInference {
  /** Absent without `contextHooks.beforeInference.observe`. */
  userMessage?: string;
  /** MCPL §14.4. */
  channels?: object;
}

export interface Injection {
  /** The host drops an injection whose position is not granted. */
  position: "system" | "beforeUser" | "afterUser";
  content: Content;
  /** By default, the plugin's name. */
  namespace?: string;
  metadata?: object;
}

export interface LifecycleEvent extends AboutInference {
  /** An agent that dies never ends its inference. */
  phase: "started" | "completed" | "aborted" | "failed" | (string & {});
  usage?: Usage;
}

type Hook = (turn: Turn) => Awaitable<Injection | Injection[] | void>;

const POSITIONS = { system: "system", beforeUser: "before-user", afterUser: "after-user" };
const hooks = new Handlers<Hook>("before-inference");
const followers = new Handlers<(event: LifecycleEvent) => Awaitable<unknown>>("lifecycle");

/** Declares what runs before each of the agent's inferences, while it waits. It is stopped after 4.5 seconds. */
export function beforeInference(name: string, options: Gated, run: Hook): void {
  hooks.declare(name, options, run);
}

/** Declares what hears that an inference has started or ended. Needs `inferenceLifecycle`. */
export function onLifecycle(name: string, options: Gated, run: (event: LifecycleEvent) => Awaitable<unknown>): void {
  followers.declare(name, options, run);
}

export const hookExports = {
  beforeInference(name: string, turn: Open<object>) {
    const injections = [settle(hooks.get(name)(plain(turn))) ?? []].flat();
    return injections.map(({ position, content, namespace, metadata, ...rest }) => ({
      position: POSITIONS[oneOf(position, "system", "beforeUser", "afterUser")],
      content: toBlocks(content),
      namespace: optionalText(namespace),
      metadata: json(metadata),
      extra: extra(rest),
    }));
  },

  lifecycle(name: string, event: Open<{ phase: { tag: string; val?: string } }>): void {
    settle(followers.get(name)({ ...plain<LifecycleEvent>(event), phase: event.phase.val ?? event.phase.tag }));
  },
};
