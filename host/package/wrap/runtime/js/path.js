// Puts native code behind the functions of `node:path` that servers call most.

import { accelerate } from "vivarium:paths";

export function hastenPaths() {
  const path = globalThis.require("node:path");
  for (const name of ["join", "normalize", "relative", "resolve"]) path[name] = accelerate(name, path[name]);
}
