import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createRequire } from "node:module";
import os from "node:os";
import { createInterface } from "node:readline";
import { Worker } from "node:worker_threads";

import pino from "pino";

import { registered } from "./lib/registry.js";
import umd from "./lib/umd.cjs";

const require = createRequire(import.meta.url);
const log = pino({ transport: { target: "pino-pretty", options: { destination: 2, colorize: false } } });
const start = (workerData) => new Worker(new URL("lib/worker.js", import.meta.url), { workerData });

if (process.env.NEEDS_KEY && !process.env.FEEDER_API_KEY) {
  log.error("FEEDER_API_KEY is not set");
  process.exit(1);
}

const tools = {
  log: ({ words }) => log.warn(words),
  import: async ({ name }) => ({ ...(await import(name)) }),
  require: ({ name }) => require(name),
  umd: () => umd.kind,
  async computed() {
    const name = "is-number";
    const plugins = new URL("plugins/", import.meta.url);
    for (const file of readdirSync(plugins)) await import(new URL(file, plugins).href);
    return { isNumber: (await import(name)).default("1"), registered };
  },
  async workers() {
    const answering = start({ job: "answer" });
    answering.postMessage(new Set([1, 2]));
    const [[answer], [ended]] = await Promise.all([once(answering, "message"), once(answering, "exit")]);
    const [exited] = await once(start({ job: "exit" }), "exit");
    const [thrown] = await once(start({ job: "throw" }), "error");
    const word = new Int32Array(new SharedArrayBuffer(4));
    start({ job: "wake", shared: word.buffer });
    const waits = [Atomics.wait(word, 0, 0), Atomics.wait(word, 0, 0), Atomics.wait(word, 0, 42, 1)];
    return { answer, ended, exited, thrown: thrown.message, waits, word: Atomics.add(word, 0, 1) };
  },
  folders: () => [os.homedir(), os.userInfo().homedir, os.tmpdir()],
  async redirect({ url, method }) {
    const request = new Request(new Request(url), { method, body: method === "POST" ? "Grüße" : undefined });
    const response = await fetch(request, { redirect: "manual" });
    return [response.status, response.headers.get("location"), response.headers.getSetCookie(), await response.text()];
  },
};

const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "loader", version: "1" },
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  async "tools/call"({ name, arguments: given }) {
    try {
      return { content: [{ type: "text", text: JSON.stringify((await tools[name](given)) ?? null) }] };
    } catch (error) {
      return { content: [{ type: "text", text: `${error.code ?? error.name}: ${error.message}` }], isError: true };
    }
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const answer = methods[method]
    ? { result: await methods[method](params) }
    : { error: { code: -32601, message: method } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}
