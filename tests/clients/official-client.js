// The client that MCP's official suite runs. It is an ordinary one on stdio, so that all which the suite's server sees
// comes from the host between them.
//   official-client.js VIVARIUM URL
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, url] = process.argv.slice(2);
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const SAMPLES = { number: 2, integer: 2, string: "text", boolean: true };

const samples = ({ properties = {}, required = [] }) =>
  Object.fromEntries(required.map((name) => [name, SAMPLES[properties[name]?.type]]));

/** Each tool once, unless the scenario says which calls it wants. */
function calls(tools) {
  const echoed = tools.find(({ name }) => name === "json_schema_2020_12_tool");
  if (echoed) return [{ name: "json_schema_echo", arguments: { schema: echoed.inputSchema } }];
  return context.toolCalls ?? tools.map(({ name, inputSchema }) => ({ name, arguments: samples(inputSchema) }));
}

const capabilities = { elicitation: { form: { applyDefaults: true } }, roots: {}, sampling: {} };
const client = new Client({ name: "vivarium-tests", version: "0.1.0" }, { capabilities });
client.setRequestHandler(ElicitRequestSchema, ({ params }) => ({
  action: "accept",
  content: samples(params.requestedSchema),
}));
const data = mkdtempSync(join(tmpdir(), "official-client-"));
const args = ["run", url, "--stdio", "--data", data];
// Some scenarios list what they cannot serve. Their checks give the verdict.
const attempt = (request) => request.catch((error) => console.error(error.message));
try {
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const offered = client.getServerCapabilities();
  const { tools = [] } = (await attempt(client.listTools())) ?? {};
  for (const call of calls(tools)) await attempt(client.callTool(call));
  const resources = offered.resources && (await attempt(client.listResources()))?.resources;
  for (const { uri } of resources ?? []) await attempt(client.readResource({ uri }));
  const prompts = offered.prompts && (await attempt(client.listPrompts()))?.prompts;
  for (const { name } of prompts ?? []) await attempt(client.getPrompt({ name }));
} finally {
  await client.close();
  rmSync(data, { recursive: true });
}
