// Runs inside the sandbox, before the server: makes the runtime enough like Node, then starts the bundle.

import { mend } from "./fetch.js";
import { files } from "./files.js";
import { loader } from "./modules.js";
import { adapt, fail } from "./process.js";
import { runtime } from "./runtime.js";

/** `rest` is the attachment after this script: an index in JSON, a NUL, and the bytes that it points into. */
export function launch(host, rest) {
  const end = rest.indexOf(0);
  const index = JSON.parse(new TextDecoder().decode(rest.subarray(0, end)));
  const slice = ([start, length]) => rest.subarray(end + 1 + start, end + 1 + start + length);
  for (const [path, span] of Object.entries(index.files)) files.add(path, slice(span));
  host.folders().forEach(files.leadTo);
  adapt(host, index.entry);
  mend();
  const modules = loader(host, index.entry, (name) => slice(index.scripts[name]));
  (async () => host.evaluate("server.js", slice(index.bundle))(modules, modules.require))().catch(fail);
  // As under Node, the server lives while it waits for input, a timer or a response.
  return runtime("process")
    ._awaitRuntimeIdle()
    .then(() => process.exit());
}
