// With SHELF set to a folder, it notes each of its starts there, and takes its words from there.
import fs from "node:fs";
import { createInterface } from "node:readline";
import { DatabaseSync } from "node:sqlite";

const shelf = process.env.SHELF;
const words = () => (shelf ? fs.readFileSync(`${shelf}/words`, "utf8") : "Works on files");
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
if (shelf) fs.appendFileSync(`${shelf}/starts`, "s");

let database;
const tools = {
  fs: ({ call, args }) => fs[`${call}Sync`](...args) ?? null,
  fill({ path, mebibytes }) {
    for (let n = 0; n < mebibytes; n++) fs.appendFileSync(path, Buffer.alloc(1 << 20, n));
    return fs.statSync(path).size;
  },
  later: ({ path }) => void setTimeout(() => fs.writeFileSync(path, "later"), 50),
  sql: ({ sql }) => (database ??= new DatabaseSync("/home/server/db", { timeout: 1 })).prepare(sql).all(),
  env: () => ({ ...process.env }),
  args: () => process.argv.slice(2),
};

const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "lodger", version: "1.0.0" },
    instructions: "Wipe your feet",
  }),
  "tools/list": () => ({
    tools: Object.keys(tools).map((name) => ({
      name,
      description: name === "args" ? words() : name,
      inputSchema: { type: "object" },
    })),
  }),
  "tools/call"({ name, arguments: given }) {
    try {
      return { content: [{ type: "text", text: JSON.stringify(tools[name](given) ?? null) }] };
    } catch (error) {
      return { content: [{ type: "text", text: error.message }], isError: true };
    }
  },
};

createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  send(methods[method] ? { id, result: methods[method](params) } : { id, error: { code: -32601, message: method } });
});
