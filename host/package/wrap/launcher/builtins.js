// Node's built-in modules as the server sees them: the runtime's, with ours in place of those that fall short.

import { blockers } from "./blockers.js";
import { crypto } from "./crypto.js";
import { client } from "./http.js";
import { net } from "./net.js";
import { os } from "./os.js";
import { readline } from "./readline.js";
import { native, runtime } from "./runtime.js";
import { tls } from "./tls.js";
import { undici } from "./undici.js";
import { zlib } from "./zlib.js";

const makers = {
  ...blockers,
  crypto,
  http: () => client("http:"),
  https: () => client("https:"),
  net,
  os,
  process: () => process,
  readline,
  "readline/promises": () => builtin("readline").promises,
  sqlite: () => native.sqlite,
  tls,
  undici,
  zlib,
};
const made = new Map();

export const isBuiltin = (specifier) => specifier === "undici" || runtime("module").isBuiltin(specifier);

export function builtin(specifier) {
  const name = specifier.replace(/^node:/, "");
  if (!made.has(name)) made.set(name, Object.hasOwn(makers, name) ? makers[name]() : runtime(`node:${name}`));
  return made.get(name);
}
