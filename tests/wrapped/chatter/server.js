// A bot as discord.js has one written. DISCORD_API is where the test's mock is.
import { once } from "node:events";
import { createInterface } from "node:readline";

import { Client, Events, GatewayIntentBits } from "discord.js";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));

/** Logs in, answers the first message, and returns all that it has seen and held. */
async function converse() {
  const intents = [GatewayIntentBits.Guilds, GatewayIntentBits.GuildMessages, GatewayIntentBits.MessageContent];
  const client = new Client({ intents, rest: { api: process.env.DISCORD_API } });
  const [[message]] = await Promise.all([once(client, Events.MessageCreate), client.login(process.env.DISCORD_TOKEN)]);
  const reply = await message.reply(`Grüße, ${message.author.username}`);
  const seen = { bot: client.user.username, heard: message.content, reply: reply.id, token: client.token };
  await client.destroy();
  return seen;
}

const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "chatter", version: "1.0.0" },
  }),
  "tools/list": () => ({ tools: [{ name: "converse", inputSchema: { type: "object" } }] }),
  "tools/call": () =>
    converse().then(
      (seen) => ({ content: [{ type: "text", text: JSON.stringify(seen) }] }),
      (error) => ({ content: [{ type: "text", text: error.message }], isError: true }),
    ),
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  send(methods[method] ? { id, result: await methods[method](params) } : { id, error: { code: -32601, message: method } });
});
