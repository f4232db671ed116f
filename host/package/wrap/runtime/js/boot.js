// The runtime's first module. Its top level runs once, before the snapshot, and `run` at every start.

import * as connections from "vivarium:connections";
import { add_packaged } from "vivarium:files";
import * as host from "vivarium:host";
import * as zstd from "vivarium:zstd";

import { hastenBuffers } from "./buffer.js";
import { mendFs } from "./fs.js";
import { installIntl } from "./intl/install.js";
import { hastenPaths } from "./path.js";
import sqlite from "./sqlite.js";
import { followZone, mendDates } from "./time.js";

/** Nearly every server loads these, and in the snapshot they cost it nothing. */
const COMMON = ["fs/promises", "http", "https", "net", "os", "stream", "string_decoder", "tty", "zlib"];

for (const name of COMMON) globalThis.require(`node:${name}`);
hastenBuffers();
hastenPaths();
mendDates();
mendFs();
installIntl();

/** `tools/compile.mjs` describes the attachment. */
export function run() {
  const [launcherLength, indexLength] = new Uint32Array(host.attached(0, 8).buffer);
  const index = JSON.parse(new TextDecoder().decode(host.attached(8 + launcherLength, indexLength)));
  const base = 8 + launcherLength + indexLength;
  for (const path in index.files) add_packaged(path, base + index.files[path][0], index.files[path][1]);
  followZone();
  const launch = host.evaluate("vivarium:launcher", host.attached(8, launcherLength));
  return launch({ connections, host, sqlite, zstd }, index, ([start, length]) => host.attached(base + start, length));
}
