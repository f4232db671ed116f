// Runs inside the sandbox, before the server: makes the runtime enough like Node, then starts the bundle.

import { mend } from "./fetch.js";
import { loader } from "./modules.js";
import { adapt, fail } from "./process.js";
import { native, runtime } from "./runtime.js";
import { mendSubtle } from "./subtle.js";
import { addWebSocket } from "./websocket.js";
import { addCompressionStreams } from "./zlib.js";

/** `natives` has the runtime's native modules. `slice` gives the bytes of one of the spans in `index`. */
export function launch(natives, index, slice) {
  const { host } = Object.assign(native, natives);
  adapt(host, index.entry);
  mend();
  mendSubtle();
  addCompressionStreams();
  addWebSocket();
  const modules = loader(host, index.entry, (name) => slice(index.scripts[name]));
  (async () => host.evaluate("server.js", slice(index.bundle))(modules, modules.require))().catch(fail);
  // As under Node, the server lives while it waits for input, a timer or a response.
  return runtime("process")
    ._awaitRuntimeIdle()
    .then(() => process.exit());
}
