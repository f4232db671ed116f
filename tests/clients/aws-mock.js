// Answers 200 to a request that is signed with the key, as AWS's own signer would sign it, and otherwise 403. It prints
// its origin, and serves until its stdin closes.
//   aws-mock.js KEY
import { createHash, createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

import { SignatureV4 } from "@smithy/signature-v4";

const CREDENTIAL = /Credential=(\w+)\/\d+\/([\w-]+)\/([\w-]+)\/aws4_request, ?SignedHeaders=([^,]+)/;

class Sha256 {
  constructor(key) {
    this.hash = key ? createHmac("sha256", key) : createHash("sha256");
  }
  update = (bytes) => this.hash.update(bytes);
  digest = async () => this.hash.digest();
}

async function expected(request, body) {
  const [, accessKeyId, region, service, names] = CREDENTIAL.exec(request.headers.authorization) ?? [];
  if (!names) return "a signature";
  const [path, search] = request.url.split("?");
  const parameters = new URLSearchParams(search);
  const query = Object.fromEntries([...parameters.keys()].map((key) => [key, parameters.getAll(key)]));
  const isSigned = ([name]) => names.split(";").includes(name) || name === "host" || name.startsWith("x-amz-");
  const headers = Object.fromEntries(Object.entries(request.headers).filter(isSigned));
  const signingDate = new Date(headers["x-amz-date"].replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:"));
  if (Math.abs(signingDate - Date.now()) > 300_000) return "a recent time";
  const signer = new SignatureV4({
    credentials: { accessKeyId, secretAccessKey: process.argv[2] },
    region,
    service,
    sha256: Sha256,
    uriEscapePath: service !== "s3",
    applyChecksum: service === "s3",
  });
  const signed = await signer.sign({ method: request.method, path, query, headers, body }, { signingDate });
  return signed.headers.authorization;
}

const server = createServer(async (request, response) => {
  const body = await buffer(request);
  const right = await expected(request, body);
  if (request.headers.authorization !== right) return response.writeHead(403).end(`Expected ${right}`);
  // The second member is what the pricing service answers.
  response.end(JSON.stringify({ body: body.toString(), Services: [{ ServiceCode: "AmazonSigned" }] }));
}).listen(0, "127.0.0.1");
await once(server, "listening");
console.log(`http://127.0.0.1:${server.address().port}`);
process.stdin.on("end", () => process.exit()).resume();
