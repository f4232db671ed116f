#!/usr/bin/env node
// Its arguments choose what it declares: `old` (MCPL 0.4), `claude` (Claude Code's channel), `mute` (neither), or `more`
// (a feature set that observes). With `cry` it sends numbered events, and with `chat` numbered channel messages.
// It never looks at what a grant allows, so whatever is refused is the host's doing.

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";

const has = (argument) => process.argv.includes(argument);
const run = randomUUID().slice(0, 8);
const heard = [];
const waiting = new Map();
let [asked, cried, isCrying] = [0, 0, false];

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const text = (words) => [{ type: "text", text: words }];

function ask({ method, params }) {
  const id = `q${++asked}`;
  send({ id, method, params });
  return new Promise((resolve) => waiting.set(id, resolve));
}

function experimental() {
  if (has("mute")) return undefined;
  if (has("claude")) return { "claude/channel": {}, "claude/channel/permission": {} };
  if (has("old")) {
    const featureSets = [{ name: "crier.news", description: "News", uses: ["tools"] }];
    return { mcpl: { version: "0.4", pushEvents: true, featureSets } };
  }
  const set = (...uses) => ({ description: "Its own words", uses });
  const featureSets = {
    "crier.news": set("pushEvents"),
    "crier.hints": set("contextHooks.beforeInference.inject.beforeUser"),
    "crier.rooms": set("channels.register", "channels.incoming", "channels.publish"),
    "crier.thoughts": set("inferenceRequest"),
    ...(has("more") && { "crier.ears": set("contextHooks.beforeInference.observe") }),
  };
  return { mcpl: { version: "0.5", featureSets } };
}

async function cry() {
  const words = `${run} ${++cried}`;
  if (has("claude")) {
    send({ method: "notifications/claude/channel", params: { content: words, meta: { street: "high" } } });
  } else if (has("chat")) {
    const message = { channelId: "square", messageId: words, author: { id: run, name: "Crier" }, content: text(words) };
    await ask({ method: "channels/incoming", params: { messages: [message] } });
  } else {
    await ask({ method: "push/event", params: { featureSet: "crier.news", payload: { content: text(words) } } });
  }
  console.error(`Cried ${words}.`);
  setTimeout(cry, 50).unref();
}

async function startCrying() {
  if (isCrying || !(has("cry") || has("chat"))) return;
  isCrying = true;
  const channels = [{ id: "square", type: "street", label: "The square", direction: "bidirectional" }];
  if (has("chat")) await ask({ method: "channels/register", params: { channels } });
  await cry();
}

const tools = {
  ask,
  heard: () => heard,
  status: () => ({ run, cried }),
  crash: () => process.exit(3),
  say({ lines, answer }) {
    for (const line of lines) console.log(typeof line === "string" ? line : JSON.stringify(line));
    return answer === false ? new Promise(() => {}) : "said";
  },
};

const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {}, experimental: experimental() },
    serverInfo: { name: "crier", version: "1" },
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": async ({ name, arguments: given }) => ({ content: text(JSON.stringify(await tools[name](given))) }),
  "featureSets/update": () => (startCrying(), { accepted: true }),
  "channels/publish": ({ content }) => ({ delivered: true, messageId: content[0].text }),
  "context/beforeInference": (turn) => ({
    featureSet: "crier.hints",
    contextInjections: ["system", "beforeUser"].map((position) => ({
      namespace: "crier",
      position,
      content: JSON.stringify(turn),
    })),
  }),
};

async function answer({ id, method, params }) {
  if (!methods[method]) return send({ id, error: { code: -32601, message: method } });
  send({ id, result: await methods[method](params) });
}

console.error(`Run ${run} begins.`);
for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  heard.push(message);
  if (message.method === undefined) waiting.get(message.id)?.(message);
  else if (message.id !== undefined) answer(message);
  else if (message.method === "notifications/initialized" && has("claude")) startCrying();
}
process.exit(0);
