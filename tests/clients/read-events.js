// Waits with `read_events` until it has acknowledged a number of events, and prints them.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

import { readEvents } from "./tour.js";

const [url, token, count] = process.argv.slice(2);
const client = new Client({ name: "vivarium-tests", version: "0.1.0" }, { versionNegotiation: { mode: "auto" } });
const headers = { Authorization: `Bearer ${token}` };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));

const events = [];
let cursor = "0";
while (events.length < Number(count)) {
  const answer = await readEvents(client, { cursor, wait_seconds: 50 });
  events.push(...answer.events);
  cursor = answer.cursor;
}
await readEvents(client, { cursor });
await client.close();
console.log(JSON.stringify({ events }));
