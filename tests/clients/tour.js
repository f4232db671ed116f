// The tour that README.md describes, for either TypeScript SDK.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";

export const EVENTS = "vivarium://events";

/**
 * @typedef {{command: string, args: string[]} | {url: string, token: string}} Server
 * @typedef {"legacy" | "modern"} Era
 * @typedef {object} Sdk
 * @property {(era: Era) => object} client
 * @property {(server: Server) => object} transport
 * @property {(client: object, era: Era, onUpdate: () => void) => Promise<unknown>} subscribe
 */

/** @param {Sdk} sdk */
export async function takeTours(sdk) {
  const reports = [];
  for (const tour of JSON.parse(process.argv[2])) {
    const files = await connected(sdk, tour.files, tour.era, (client) => readFiles(client, tour));
    const reminders = await connected(sdk, tour.reminders, tour.era, async (client) => {
      const updated = Promise.withResolvers();
      await sdk.subscribe(client, tour.era, updated.resolve);
      await client.callTool({ name: "remind", arguments: { text: "stretch", after_seconds: 0 } });
      await updated.promise;
      const events = JSON.parse((await client.readResource({ uri: EVENTS })).contents[0].text);
      await client.listTools();
      const first = await readEvents(client, { wait_seconds: 30 });
      const read = [first, await readEvents(client, { cursor: first.cursor })];
      return { events, read, pending: (await client.callTool({ name: "list_reminders" })).structuredContent };
    });
    reports.push({ files, reminders });
  }
  console.log(JSON.stringify(reports));
}

/** @type {(client: object, args: object) => Promise<{cursor: string, events: object[]}>} */
export async function readEvents(client, args) {
  const { content, isError } = await client.callTool({ name: "read_events", arguments: args });
  if (isError) throw new Error(content[0].text);
  return JSON.parse(content[0].text);
}

/** @type {<T>(sdk: Sdk, server: Server, era: Era, work: (client: object) => Promise<T>) => Promise<T>} */
async function connected(sdk, server, era, work) {
  const client = sdk.client(era);
  const failure = Promise.withResolvers();
  client.onerror = failure.reject;
  // Closing is outside the race, because it reports its own aborted stream as an error.
  const working = client.connect(sdk.transport(server)).then(() => work(client));
  const result = await Promise.race([working, failure.promise]);
  await client.close();
  return result;
}

/** @type {(client: object, tour: {paths: string[], downloads: string}) => Promise<object>} */
async function readFiles(client, { paths, downloads }) {
  const { tools } = await client.listTools();
  const results = {};
  for (const path of paths) {
    results[path] = await client.callTool({ name: "read_file", arguments: { path } });
    const { uri } = results[path].content[0];
    if (uri) await writeFile(join(downloads, path), await download(client, uri));
  }
  return { tools, results };
}

/** @type {(client: object, uri: string) => Promise<Buffer>} */
async function download(client, uri) {
  const read = async (uri) => {
    const [{ text, blob }] = (await client.readResource({ uri })).contents;
    return blob === undefined ? Buffer.from(text) : Buffer.from(blob, "base64");
  };
  try {
    return await read(uri);
  } catch (error) {
    if (!error.data?.parts) throw error;
    const parts = [];
    for (let part = 1; part <= error.data.parts; part++) parts.push(await read(`${uri}?part=${part}`));
    return Buffer.concat(parts);
  }
}
