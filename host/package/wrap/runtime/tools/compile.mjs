// Turns the scripts in the bundler's attachment into bytecode:  node compile.mjs RUNTIME ATTACHMENT
//
// The runtime's own parser does that, inside WebAssembly with no imports, and runs none of them. The result has the
// lengths of the launcher and the index as 32-bit numbers, then those two, then the bytes that the index points into.

import { readFileSync, writeFileSync } from "node:fs";

import { compiled, coreOf, instantiate, sectionsOf } from "./core.mjs";

/** `bytecode.rs` knows bytecode by this. */
const MARK = Buffer.of(0xff);

const [runtime, file] = process.argv.slice(2);
const engine = compiled(coreOf(sectionsOf(readFileSync(runtime))).contents);

/** A script that does not compile stays as source, so that its error comes in the sandbox, with its place. */
function compile(name, source) {
  const { exports, memory, put } = instantiate(engine, {
    "wasi_snapshot_preview1 clock_time_get": () => 0,
    "wasi:clocks/monotonic-clock now": () => 0n,
    "wasi:clocks/wall-clock now": () => {},
  });
  const answer = put(Buffer.alloc(8));
  exports.compile(put(name), put(source), source.length, answer);
  const [start, length] = [memory().readUInt32LE(answer), memory().readUInt32LE(answer + 4)];
  return length > 0 ? Buffer.concat([MARK, memory().subarray(start, start + length)]) : source;
}

const attachment = readFileSync(file);
const launcherEnd = attachment.indexOf(0);
const indexEnd = attachment.indexOf(0, launcherEnd + 1);
const index = JSON.parse(attachment.toString("utf8", launcherEnd + 1, indexEnd));
const slice = ([start, length]) => attachment.subarray(indexEnd + 1 + start, indexEnd + 1 + start + length);

const blobs = [];
let length = 0;
function keep(bytes) {
  blobs.push(bytes);
  length += bytes.length;
  return [length - bytes.length, bytes.length];
}

index.bundle = keep(compile("server.js", slice(index.bundle)));
for (const name in index.scripts) index.scripts[name] = keep(compile(name, slice(index.scripts[name])));
for (const path in index.files) index.files[path] = keep(slice(index.files[path]));
const parts = [compile("vivarium:launcher", attachment.subarray(0, launcherEnd)), Buffer.from(JSON.stringify(index))];
const lengths = new Uint8Array(Uint32Array.from(parts, (part) => part.length).buffer);
writeFileSync(file, Buffer.concat([lengths, ...parts, ...blobs]));
