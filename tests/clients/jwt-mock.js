// Gives a new token for each JWT that the key has signed, as Google and GitHub do. `/whoami` says what a token was given
// for. It prints its origin, and serves until its stdin closes.
//   jwt-mock.js ALGORITHM PUBLIC_KEY
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { importSPKI, jwtVerify } from "jose";

const key = await importSPKI(process.argv[3], process.argv[2]);
const issued = new Map();

async function answer(request) {
  const bearer = request.headers.authorization?.replace("Bearer ", "");
  if (request.url === "/whoami") return issued.has(bearer) && { token: bearer, ...issued.get(bearer) };
  const form = new URLSearchParams(await text(request));
  const jwt = form.get("assertion") ?? form.get("client_assertion") ?? bearer;
  const { payload } = await jwtVerify(jwt, key, { maxTokenAge: 600, requiredClaims: ["iss", "exp"] });
  const token = `issued-${issued.size}-0123456789`;
  issued.set(token, { number: issued.size, claims: { ...payload, at: request.url } });
  if (bearer) return { token, expires_at: new Date(Date.now() + 3_600_000) };
  return { access_token: token, expires_in: "3599" };
}

const server = createServer(async (request, response) => {
  const body = await answer(request).catch(console.error);
  response.writeHead(body ? 200 : 401).end(JSON.stringify(body));
}).listen(0, "127.0.0.1");
await once(server, "listening");
console.log(`http://127.0.0.1:${server.address().port}`);
process.stdin.on("end", () => process.exit()).resume();
