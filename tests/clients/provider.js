// A real OpenID provider on loopback. Prints its issuer, and serves until its stdin closes.
// `POST /test/...` lets a test rotate its key, make its tokens opaque, count requests, and have odd tokens signed.
import { createServer } from "node:http";
import { once } from "node:events";
import { json } from "node:stream/consumers";

import { SignJWT, exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";

const SCOPES = ["vivarium:view", "vivarium:call", "vivarium:admin"];
const ACCOUNTS = { ada: { org: "acme", roles: ["admin"] }, nobody: {} };

// The provider's notices would go to standard output, which the test has stopped reading.
console.info = console.warn;

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const keys = [];
let clients = [];
let fetches = 0;
let introspections = 0;
let accessTokenFormat = "jwt";
let handle;

async function addKey(alg) {
  const { privateKey } = await generateKeyPair(alg, { extractable: true });
  keys.push({ ...(await exportJWK(privateKey)), alg, kid: `key-${keys.length}` });
}

function restart() {
  handle = new Provider(issuer, {
    clients,
    jwks: { keys: keys.filter((key) => !key.withdrawn) },
    scopes: ["openid", "offline_access", ...SCOPES],
    extraTokenClaims: (_, token) => ACCOUNTS[token.accountId],
    features: {
      registration: { enabled: true },
      introspection: { enabled: true, allowedPolicy: () => true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({ audience, scope: SCOPES.join(" "), accessTokenFormat }),
      },
    },
  })
    .on("grant.success", ({ headers, oidc }) => {
      // Okta refuses a client that names itself twice.
      if (headers.authorization && oidc.body.client_id) throw new Error("two kinds of client authentication");
    })
    .callback();
}

const controls = {
  fetches: () => fetches,
  introspections: () => introspections,
  opaque: () => void (accessTokenFormat = "opaque"),
  register(client) {
    clients = [client];
    restart();
  },
  async rotate() {
    keys.forEach((key) => (key.withdrawn = true));
    await addKey("RS256");
    restart();
  },
  /** Signs with the newest key of that algorithm, or as the header says with one that is not published. */
  async sign({ claims, alg = "RS256", stranger = false }) {
    const own = keys.findLast((key) => key.alg === alg);
    const token = new SignJWT(claims).setProtectedHeader({ alg, kid: (own ?? keys[0]).kid });
    if (alg === "HS256") return token.sign(Buffer.from(keys[0].n, "base64url"));
    return token.sign(stranger ? (await generateKeyPair(alg)).privateKey : { ...own });
  },
};

for (const alg of ["RS256", "PS256", "ES256", "EdDSA"]) await addKey(alg);
restart();
server.on("request", async (request, response) => {
  const control = controls[request.url.split("/test/")[1]];
  if (control) return response.end(JSON.stringify((await control(await json(request))) ?? null));
  if (request.url === "/jwks") fetches += 1;
  if (request.url === "/token/introspection") introspections += 1;
  handle(request, response);
});
console.log(issuer);
process.stdin.on("end", () => process.exit()).resume();
