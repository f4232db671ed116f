// `crypto.subtle`. RSA_KEY is a private key in PKCS #8.

import { createPublicKey, KeyObject, verify } from "node:crypto";

const { subtle } = crypto;
const message = new TextEncoder().encode("Grüße");
const hex = (buffer) => Buffer.from(buffer).toString("hex");
const failure = (promise) => promise.then(String, (error) => error.name);
const pkcs8 = Buffer.from(process.env.RSA_KEY.replace(/-----.*-----|\s/g, ""), "base64");
const spki = createPublicKey(process.env.RSA_KEY).export({ type: "spki", format: "der" });

async function rsaPair(name, privateUse, publicUse) {
  const algorithm = { name, hash: "SHA-256" };
  return [
    await subtle.importKey("pkcs8", pkcs8, algorithm, false, [privateUse]),
    await subtle.importKey("spki", spki, algorithm, true, [publicUse]),
  ];
}

const [signer, checker] = await rsaPair("RSASSA-PKCS1-v1_5", "sign", "verify");
const [pssSigner, pssChecker] = await rsaPair("RSA-PSS", "sign", "verify");
const [opener, sealer] = await rsaPair("RSA-OAEP", "decrypt", "encrypt");
const [pss, oaep] = [{ name: "RSA-PSS", saltLength: 32 }, { name: "RSA-OAEP" }];
const signature = await subtle.sign("RSASSA-PKCS1-v1_5", signer, message);
export const rsa = {
  signature: hex(signature),
  algorithm: [signer.algorithm.name, signer.algorithm.hash, signer.algorithm.modulusLength],
  verified: await subtle.verify("RSASSA-PKCS1-v1_5", checker, signature, message),
  forged: await subtle.verify("RSASSA-PKCS1-v1_5", checker, signature, message.subarray(1)),
  jwk: await subtle.exportKey("jwk", checker),
  spki: hex(await subtle.exportKey("spki", checker)),
  kept: await subtle.exportKey("pkcs8", signer).then(hex, () => "refused"),
  misused: await failure(subtle.sign(pss, signer, message)),
  pss: await subtle.verify(pss, pssChecker, await subtle.sign(pss, pssSigner, message), message),
  opened: hex(await subtle.decrypt(oaep, opener, await subtle.encrypt(oaep, sealer, message))),
};

async function signedWith(algorithm, hash) {
  const { privateKey, publicKey } = await subtle.generateKey(algorithm, true, ["sign", "verify"]);
  const signed = await subtle.sign(algorithm, privateKey, message);
  const raw = await subtle.exportKey("raw", publicKey);
  const imported = await subtle.importKey("raw", raw, algorithm, true, ["verify"]);
  const key = { key: KeyObject.from(publicKey), dsaEncoding: "ieee-p1363" };
  const verdicts = [
    await subtle.verify(algorithm, imported, signed, message),
    verify(hash, message, key, Buffer.from(signed)),
  ];
  return [signed.byteLength, raw.byteLength, ...verdicts];
}

export const ecdsa = await signedWith({ name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" }, "sha256");
export const ed25519 = await signedWith({ name: "Ed25519" }, null);

const party = () => subtle.generateKey({ name: "ECDH", namedCurve: "P-256" }, false, ["deriveBits"]);
const agree = (own, other) => subtle.deriveBits({ name: "ECDH", public: other.publicKey }, own.privateKey, 256);
const [one, other] = [await party(), await party()];
const secrets = [hex(await agree(one, other)), hex(await agree(other, one))];
export const ecdh = [secrets[0].length, secrets[0] === secrets[1]];

const hmacKey = await subtle.importKey("raw", message, { name: "HMAC", hash: "SHA-256" }, true, ["sign"]);
export const hmac = [hex(await subtle.sign("HMAC", hmacKey, message)), await subtle.exportKey("jwk", hmacKey)];

async function derived(algorithm, name, usages) {
  const base = await subtle.importKey("raw", message, algorithm.name, false, ["deriveKey"]);
  return subtle.deriveKey({ ...algorithm, hash: "SHA-256", salt: message }, base, { name, length: 256 }, true, usages);
}

const gcm = { name: "AES-GCM", iv: new Uint8Array(12) };
const aesKey = await derived({ name: "PBKDF2", iterations: 9 }, "AES-GCM", ["encrypt", "decrypt"]);
const wrapping = await derived({ name: "HKDF", info: message }, "AES-GCM", ["wrapKey", "unwrapKey"]);
const wrapped = await subtle.wrapKey("raw", aesKey, wrapping, gcm);
const unwrapped = await subtle.unwrapKey("raw", wrapped, wrapping, gcm, "AES-GCM", true, ["encrypt"]);
export const aes = {
  wrapped: hex(wrapped),
  sealed: hex(await subtle.encrypt(gcm, unwrapped, message)),
  tampered: await failure(subtle.decrypt(gcm, aesKey, new Uint8Array(20))),
};
export const digest = hex(await subtle.digest("SHA-512", message));
