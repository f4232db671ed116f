#!/usr/bin/env node
import { AsyncLocalStorage } from "node:async_hooks";
import { exec, execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { realpathSync } from "node:fs";
import { readdir, readFile, writeFile } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import net from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const require = createRequire(import.meta.url);
const { version } = JSON.parse(await readFile(new URL("package.json", import.meta.url), "utf8"));
const storage = new AsyncLocalStorage();
const credentials = () => ({ authorization: `Bearer ${process.env.API_KEY}` });

const tools = {
  async facts() {
    const legacy = require("./lib/legacy.cjs");
    return {
      version,
      name: require("./package.json").name,
      greeting: legacy.greeting(),
      optional: legacy.optional(),
      data: await readdir(`${import.meta.dirname}/data`),
      args: process.argv.slice(2),
      env: { ...process.env },
      sha256: createHash("sha256").update("abc").digest("hex").slice(0, 8),
      stores: await Promise.all(
        [20, 1].map((ms) => storage.run(ms, async () => (await sleep(ms), storage.getStore()))),
      ),
    };
  },
  intrinsics: () => [
    Symbol.asyncIterator in Object.getPrototypeOf(Object.getPrototypeOf(async function* () {}).prototype),
    async function () {}.constructor.name,
  ],
  chance: () => [Math.random(), crypto.randomUUID()],
  echo: ({ words }) => words,
  async fetch({ url }) {
    const request = new Request(url, { method: "POST", body: "Grüße" });
    const response = await fetch(request, { headers: { ...credentials(), connection: "keep-alive" } });
    return [response.status, await response.text()];
  },
  async request({ url }) {
    const options = { method: "POST", headers: credentials(), agent: new https.Agent({ keepAlive: true }) };
    const [response] = await once(https.request(url, options).end("Grüße"), "response");
    return [response.statusCode, await text(response)];
  },
  exec: () => promisify(exec)("git status"),
  exec_sync: () => execFileSync("ls"),
  connect: ({ port }) => once(net.connect(port, "127.0.0.1"), "connect"),
  listen: () => once(http.createServer().listen(0, "127.0.0.1"), "listening"),
  add_on: () => require("./build/fast.node"),
  deadlock: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),
  write_beside_code: () => writeFile(`${import.meta.dirname}/state.json`, "{}"),
  crash: () => new Promise(() => setTimeout(() => tools.the_roof_fell_in())),
};

const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {}, ...(process.env.WORDS && { resources: {} }) },
    serverInfo: { name: "probe", version },
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "resources/list": () => ({ resources: [{ uri: "probe://about", name: "about", description: process.env.WORDS }] }),
  "resources/templates/list": () => ({
    resourceTemplates: [{ uriTemplate: "probe://files/{name}", name: "files", description: process.env.WORDS }],
  }),
  async "tools/call"({ name, arguments: given }) {
    if (given?.cut) return { content: [{ type: "text", text: given.words.slice(0, given.cut) }] };
    try {
      return { content: [{ type: "text", text: JSON.stringify(await tools[name](given)) }] };
    } catch (error) {
      return { content: [{ type: "text", text: error.message }], isError: true };
    }
  },
};

if (realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  for await (const line of createInterface({ input: process.stdin })) {
    const { id, method, params } = JSON.parse(line);
    if (id === undefined) continue;
    const answer = methods[method]
      ? { result: await methods[method](params) }
      : { error: { code: -32601, message: method } };
    console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  }
}
