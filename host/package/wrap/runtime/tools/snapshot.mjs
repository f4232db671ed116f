// Boots the runtime, and saves its memory in the component:  node snapshot.mjs INPUT OUTPUT
//
// Works in the runtime's source folder. The host maps that memory from the compiled file, so every server starts with
// the built-in modules loaded, and shares the pages that it does not change.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import * as esbuild from "esbuild";

import { compiled, coreOf, instantiate, readNumber, sectionsOf } from "./core.mjs";
import { intl } from "./intl.mjs";

const [CUSTOM, MEMORY, DATA, DATA_COUNT] = [0, 5, 11, 12];
const [I32_CONST, END] = [0x41, 0x0b];
const PAGE_BYTES = 1 << 16;
/** A shorter run of zeros is not worth a new segment, of which a module may have only so many. */
const GAP_BYTES = 256;

const [input, output] = process.argv.slice(2);

async function script(name) {
  const options = { bundle: true, external: ["vivarium:*"], minifyWhitespace: true, write: false };
  const built = await esbuild.build({ ...options, format: "esm", entryPoints: [join("js", name)] });
  return [name, built.outputFiles[0].contents];
}

/** What the runtime asks as it boots. It asks again at each start, and reseeds its random numbers. */
function emptyWorld(memory) {
  const clear = (address, length) => void memory().fill(0, address, address + length);
  const noList = (count, size) => (clear(count, 4), clear(size, 4), 0);
  // Even an empty list has an aligned address that is not null.
  const noItems = (list) => (clear(list, 8), void memory().writeUInt32LE(8, list));
  return {
    "wasi_snapshot_preview1 args_sizes_get": noList,
    "wasi_snapshot_preview1 args_get": () => 0,
    "wasi_snapshot_preview1 environ_sizes_get": noList,
    "wasi_snapshot_preview1 environ_get": () => 0,
    "wasi_snapshot_preview1 clock_time_get": (_clock, _precision, time) => (clear(time, 8), 0),
    "wasi_snapshot_preview1 random_get": (address, length) => (clear(address, length), 0),
    "wasi:cli/environment get-arguments": noItems,
    "wasi:cli/environment get-environment": noItems,
    "wasi:random/insecure-seed insecure-seed": (seed) => clear(seed, 16),
    "wasi:random/random get-random-u64": () => 0n,
    "wasi:clocks/monotonic-clock now": () => 0n,
    "wasi:clocks/wall-clock now": (time) => clear(time, 16),
  };
}

function number(value, isSigned = false) {
  const bytes = [];
  for (; value >= (isSigned ? 0x40 : 0x80); value >>>= 7) bytes.push((value & 0x7f) | 0x80);
  return Buffer.of(...bytes, value);
}

function segments(memory) {
  const found = [];
  for (let start = 0; start < memory.length; start++) {
    if (memory[start] === 0) continue;
    let end = start + 1;
    for (let at = end; at < memory.length && at - end < GAP_BYTES; at++) if (memory[at] !== 0) end = at + 1;
    const head = [Buffer.of(0, I32_CONST), number(start, true), Buffer.of(END), number(end - start)];
    found.push(Buffer.concat([...head, memory.subarray(start, end)]));
    start = end;
  }
  return found;
}

function assemble({ header, sections }) {
  const parts = sections.flatMap(({ id, contents }) => [Buffer.of(id), number(contents.length), contents]);
  return Buffer.concat([header, ...parts]);
}

/** The module's one changing global is its stack pointer, which is back where it began. */
function withMemory(bytes, memory) {
  const [module, data] = [sectionsOf(bytes), segments(memory)];
  // The linker leaves the names of functions even when it is told to strip.
  module.sections = module.sections.filter(({ id }) => id !== CUSTOM);
  for (const section of module.sections) {
    if (section.id === DATA) section.contents = Buffer.concat([number(data.length), ...data]);
    if (section.id === DATA_COUNT) section.contents = number(data.length);
    if (section.id === MEMORY) {
      const [head, rest] = [section.contents.subarray(0, 2), readNumber(section.contents, 2)[1]];
      section.contents = Buffer.concat([head, number(memory.length / PAGE_BYTES), section.contents.subarray(rest)]);
    }
  }
  return assemble(module);
}

const component = sectionsOf(readFileSync(input));
const core = coreOf(component);
const { exports, memory, put } = instantiate(
  compiled(core.contents),
  emptyWorld(() => memory()),
);
const scripts = await Promise.all(["boot.js", "contexts.js", "files.js"].map(script));
for (const [name, bytes] of [...scripts, ...(await intl(esbuild))]) {
  exports.keep(put(name), name.length, put(bytes), bytes.length);
}
exports.boot();
core.contents = withMemory(core.contents, memory());
writeFileSync(output, assemble(component));
