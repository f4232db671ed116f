// A real OpenID provider whose access tokens last three seconds and whose refresh tokens rotate, and at /mcp a server on
// the official SDK that takes those tokens. It prints its origin, and serves until its stdin closes.
// `GET /test/...` lets a test make a user's grant, revoke access tokens, and see what was issued.
import { once } from "node:events";
import { createServer } from "node:http";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider from "oidc-provider";

// The provider's notices would go to standard output, which the test has stopped reading.
console.info = console.warn;

const listener = createServer().listen(0, "127.0.0.1");
await once(listener, "listening");
const origin = `http://127.0.0.1:${listener.address().port}`;
const [tokens, revoked, refreshes] = [[], new Set(), {}];
let [seconds, lasting] = [3, false];

const provider = new Provider(origin, {
  clients: [
    {
      client_id: "host",
      client_secret: "a secret: 100%+",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/back"],
    },
  ],
  rotateRefreshToken: true,
  ttl: { AccessToken: () => seconds },
}).on("grant.success", ({ body, oidc }) => {
  tokens.push(body.access_token, body.refresh_token);
  const user = oidc.entities.AccessToken.accountId;
  refreshes[user] = (refreshes[user] ?? 0) + 1;
  lasting = body.expires_in > 3;
});

const controls = {
  async grant(accountId) {
    const [grant, scope] = [new provider.Grant({ accountId, clientId: "host" }), "offline_access"];
    grant.addOIDCScope(scope);
    const [client, grantId] = [await provider.Client.find("host"), await grant.save()];
    tokens.push(await new provider.RefreshToken({ accountId, client, grantId, scope, gty: "authorization_code" }).save());
    return tokens.at(-1);
  },
  refreshes: (user) => refreshes[user] ?? 0,
  tokens: () => tokens,
  lengthen: () => (seconds = 3600),
  lasting: () => lasting,
  revoke: () => tokens.map((token) => revoked.add(token).size),
};

async function serveMcp(request, response) {
  const text = request.headers.authorization?.replace("Bearer ", "");
  const token = text && !revoked.has(text) && (await provider.AccessToken.find(text));
  if (!token) return response.writeHead(401).end();
  if (request.method !== "POST") return response.writeHead(405).end();
  const [server, transport] = [new McpServer({ name: "protected", version: "1" }), new StreamableHTTPServerTransport()];
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: token.accountId }] }));
  await server.connect(transport);
  await transport.handleRequest(request, response);
}

const serveProvider = provider.callback();
listener.on("request", async (request, response) => {
  const [, first, control, argument] = request.url.split("/");
  if (first === "test") return response.end(JSON.stringify(await controls[control](argument)));
  return first === "mcp" ? serveMcp(request, response) : serveProvider(request, response);
});
console.log(origin);
process.stdin.on("end", () => process.exit()).resume();
