import { toStandardJsonSchema } from "@valibot/to-json-schema";
import * as v from "valibot";
import * as sdk from "vivarium-sdk";
import "./live.js";
import { probes } from "./probes.js";

const { ask, call, changes, files, settings, tool } = sdk;
const input = { type: "object" };

tool("probe", { input }, async ({ name, site }) => JSON.stringify(await probes[name](site)));

tool(
  "split",
  {
    input: toStandardJsonSchema(v.object({ text: v.string(), by: v.optional(v.string(), ",") })),
    output: toStandardJsonSchema(v.array(v.string())),
  },
  ({ text, by }) => text.split(by),
);

tool("double", { input: { type: "object", properties: { n: { type: "integer" } }, required: ["n"] } }, ({ n }) => ({
  content: [String(n * 2), { type: "image", data: "AP8=", mimeType: "image/png" }],
  structuredContent: { meta: call.meta()?.colour },
}));

tool("annotated", {}, () => ({
  then: (resolve) =>
    resolve({ content: [{ type: "text", text: "a", annotations: { priority: 1 } }], _meta: { colour: "red" } }),
}));

tool("upload", { input }, async ({ url }) => {
  const endless = new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(65_536)) });
  const response = await fetch(url, { method: "PUT", body: endless });
  return `${response.status} ${await response.text()}`;
});

tool("chance", {}, () => [String(Math.random()), crypto.randomUUID(), String(performance.now())]);

tool("environment", {}, () => settings.env("COLOUR"));

tool("file", { input }, ({ verb, args }) => JSON.stringify(files[verb](...args) ?? null));

tool("questions", {}, async () => {
  const [isSure, visited, sampled, roots] = await Promise.all([
    ask.confirm("sure", "Sure?"),
    ask.visit("page", "Look", new URL("https://site.example")),
    ask.sample("model", { messages: "Hello", maxTokens: 5 }),
    ask.roots("where"),
  ]);
  return JSON.stringify([isSure, visited, sampled.text, roots]);
});

tool("narrow", {}, () => changes.offerOnly((name) => name === "narrow"));

const mistakes = {
  data: () => ({ answer: 42 }),
  forever: () => new Promise(() => {}),
  late: () => tool("late", {}, () => ""),
  number: () => sdk.store.get(7),
  string: () => Promise.reject("only words"),
  timer: () => new Promise(() => setTimeout(() => JSON.parse("{"))),
  half: () => "🦎".slice(1),
};
tool("mistake", { input }, ({ name }) => mistakes[name]());

tool("log", {}, () => {
  console.log("%s has", "it", { legs: [4n] });
  Promise.reject(new Error("nobody listens"));
});
