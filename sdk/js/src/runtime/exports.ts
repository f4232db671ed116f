// The component's exports. The bundle evaluates this last, after the plugin's own modules.

import type { Failure } from "vivarium:plugin/types@0.1.1";
import { backgroundExports } from "../background.js";
import { channelExports } from "../channels.js";
import { PluginError } from "../error.js";
import { hookExports } from "../hooks.js";
import { phase } from "../host.js";
import { inferenceExports } from "../inference.js";
import { completionExports, promptExports } from "../prompts.js";
import { requestExports } from "../requests.js";
import { resourceExports } from "../resources.js";
import { socketExports } from "../sockets.js";
import { surface } from "../surface.js";
import { timerExports } from "../timers.js";
import { toolExports } from "../tools.js";
import { console, format } from "../web/console.js";
import { finish, running } from "./loop.js";

type Export = (a: never, b: never, c: never, d: never) => unknown;

function failure(thrown: unknown): Failure {
  const kind = PluginError.kindOf(thrown);
  if (!kind) console.error("Uncaught", thrown);
  const message = thrown instanceof Error ? String(thrown.message || thrown.name) : format(thrown);
  return { kind: kind ?? "other", message: message.toWellFormed() };
}

/** Makes each function one call, whose exceptions become the `err` of its result. */
function calls(exports: Record<string, Export>): Record<string, Export> {
  const guard =
    (run: Export): Export =>
    (a, b, c, d) => {
      try {
        try {
          return run(a, b, c, d);
        } finally {
          if (running.isAsync) finish();
          running.parameters = null;
        }
      } catch (thrown) {
        throw failure(thrown);
      }
    };
  return Object.fromEntries(Object.entries(exports).map(([name, run]) => [name, guard(run)]));
}

export const background = calls({ ...backgroundExports, ...timerExports, ...requestExports, ...socketExports });
export const channelHandler = calls(channelExports);
export const completion = calls(completionExports);
export const hooks = calls(hookExports);
export const inferenceResults = calls(inferenceExports);
export const prompts = calls(promptExports);
export const resources = calls(resourceExports);
export const tools = calls(toolExports);
export const describe = { describe: surface };

finish();
phase.isBuilding = false;
// A collection writes to every object, and so copies the shared snapshot. After one, the next is far off.
(globalThis as unknown as { __cqjs: { runGc(): void } }).__cqjs.runGc();
