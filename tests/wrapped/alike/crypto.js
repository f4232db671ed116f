// RSA and the other kinds of key in `node:crypto`. RSA_KEY is a private key in PKCS #8.

import crypto from "node:crypto";

const message = Buffer.from("Grüße");
const privateKey = crypto.createPrivateKey(process.env.RSA_KEY);
const publicKey = crypto.createPublicKey(privateKey);
const signature = crypto.createSign("RSA-SHA256").update(message).sign(process.env.RSA_KEY, "base64url");
const traditional = privateKey.export({ type: "pkcs1", format: "pem" });
const jwk = privateKey.export({ format: "jwk" });
const pss = { padding: crypto.constants.RSA_PKCS1_PSS_PADDING, saltLength: 32 };

export const rsa = {
  signature,
  traditional,
  jwk,
  spki: publicKey.export({ type: "spki", format: "pem" }),
  bits: publicKey.asymmetricKeyDetails.modulusLength,
  fromTraditional: crypto.sign("sha512", message, traditional).toString("hex"),
  fromJwk: crypto.sign("sha1", message, crypto.createPrivateKey({ key: jwk, format: "jwk" })).toString("hex"),
  verified: [message, Buffer.from("other")].map((signed) =>
    crypto.verify("sha256", signed, publicKey, Buffer.from(signature, "base64url")),
  ),
  pss: crypto.verify(
    "sha256",
    message,
    { key: publicKey, ...pss },
    crypto.sign("sha256", message, { key: privateKey, ...pss }),
  ),
  decrypted: crypto.privateDecrypt(privateKey, crypto.publicEncrypt(publicKey, message)).toString(),
};

export const curves = ["P-256", "P-384", "secp256k1"].map((namedCurve) => {
  const pair = crypto.generateKeyPairSync("ec", { namedCurve });
  const key = pair.privateKey.export({ type: "pkcs8", format: "pem" });
  const bare = { dsaEncoding: "ieee-p1363" };
  const token = crypto
    .createSign("sha256")
    .update(message)
    .sign({ key, ...bare }, "hex");
  return [
    crypto.verify("sha256", message, pair.publicKey, crypto.sign("sha256", message, key)),
    crypto
      .createVerify("sha256")
      .update(message)
      .verify({ key: pair.publicKey, ...bare }, token, "hex"),
    token.length,
  ];
});

export const digests = ["md5", "sha1", "sha384", "sha3-256", "ripemd160"].map((name) => crypto.hash(name, message));
export const stretched = [crypto.scryptSync("a", "b", 16, { N: 16 }), crypto.pbkdf2Sync("a", "b", 9, 16, "sha256")];
