// Modes, times and errors of `fs`, in the folder that SCRATCH names.

import fs from "node:fs";
import { open, readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";

const at = (name) => join(process.env.SCRATCH, name);
const modeOf = (name) => fs.lstatSync(at(name)).mode.toString(8);

fs.writeFileSync(at("key"), "Grüße", { mode: 0o600 });
fs.mkdirSync(at("private/inner"), { recursive: true, mode: 0o700 });
fs.writeFileSync(at("script"), "");
fs.chmodSync(at("script"), 0o751);
fs.copyFileSync(at("key"), at("copy"));
fs.writeFileSync(at("private/note"), "");
export const modes = ["key", "private", "private/inner", "script", "copy"].map(modeOf);

fs.utimesSync(at("key"), 1e9, 1.5e9);
const { size, mtime } = await stat(at("key"));
export const details = [size, mtime, fs.realpathSync(`${at("private")}/../key`) === at("key")];
export const listed = (await readdir(at("private"), { withFileTypes: true })).map((it) => [it.name, it.isDirectory()]);

const handle = await open(at("copy"), "a+");
await handle.write("!");
await handle.close();
export const read = [await readFile(at("copy"), "utf8"), await text(fs.createReadStream(at("copy"), { start: 1 }))];

const failures = [readFile(at("absent")), readFile(at("private")), open(at("key"), "wx"), readdir(at("key"))];
export const codes = (await Promise.allSettled(failures)).map((outcome) => Reflect.get(outcome, "reason").code);
