// Mends the runtime's `crypto.subtle` where it departs from the standard. `node:crypto` does the arithmetic.

import { builtin } from "./builtins.js";
import { bytesOf } from "./runtime.js";

const CURVES = { "P-256": "prime256v1", "P-384": "secp384r1", "P-521": "secp521r1" };
const OKP_CURVES = { __proto__: null, ED25519: "Ed25519", X25519: "X25519" };
/** What JWK's `alg` begins with, before the size of the key's hash. */
const JWK_ALGORITHMS = { HMAC: "HS", "RSASSA-PKCS1-V1_5": "RS", "RSA-PSS": "PS", "RSA-OAEP": "RSA-OAEP-" };

const node = () => builtin("crypto");
const nameOf = (algorithm) => String(algorithm?.name ?? algorithm).toUpperCase();
const hashOf = (algorithm) => nameOf(algorithm.hash).replace("-", "").toLowerCase();
const decoded = (text) => Buffer.from(text, "base64url");
/** The runtime would hand over the whole pool that a small buffer is a part of. */
const exactly = (bytes) => new Uint8Array(bytes).buffer;

function keyFor(usage, algorithm, key) {
  if (key.usages.includes(usage) && nameOf(key.algorithm) === nameOf(algorithm)) return key._keyObject;
  throw new DOMException(`Unable to use this key to ${usage}`, "InvalidAccessError");
}

/** The hash and the key, as `node:crypto` takes them to sign or verify. */
function signing(usage, algorithm, cryptoKey) {
  const key = keyFor(usage, algorithm, cryptoKey);
  switch (nameOf(algorithm)) {
    case "ECDSA":
      return [hashOf(algorithm), { key, dsaEncoding: "ieee-p1363" }];
    case "RSA-PSS": {
      const padding = node().constants.RSA_PKCS1_PSS_PADDING;
      return [hashOf(cryptoKey.algorithm), { key, padding, saltLength: algorithm.saltLength }];
    }
    default:
      return [cryptoKey.algorithm.hash ? hashOf(cryptoKey.algorithm) : null, key];
  }
}

function rawPublicKey(key) {
  const { x, y } = key.export({ format: "jwk" });
  return y ? Buffer.concat([Buffer.of(4), decoded(x), decoded(y)]) : decoded(x);
}

function jwkOfRaw(algorithm, bytes) {
  const name = nameOf(algorithm);
  if (name in OKP_CURVES) return { kty: "OKP", crv: OKP_CURVES[name], x: bytes.toString("base64url") };
  const middle = (bytes.length + 1) / 2;
  const [x, y] = [bytes.subarray(1, middle), bytes.subarray(middle)].map((part) => part.toString("base64url"));
  return { kty: "EC", crv: algorithm.namedCurve, x, y };
}

function jwkAlgorithm({ name, hash, length }) {
  if (name.startsWith("AES-")) return { alg: `A${length}${name.slice("AES-".length)}` };
  if (name === "Ed25519") return { alg: name };
  const prefix = JWK_ALGORITHMS[nameOf(name)];
  return prefix && { alg: (prefix + nameOf(hash).slice("SHA-".length)).replace(/-1$/, "") };
}

function derive(algorithm, key, length) {
  const name = nameOf(algorithm);
  if (name === "PBKDF2") {
    return node().pbkdf2Sync(
      key.export(),
      bytesOf(algorithm.salt),
      algorithm.iterations,
      length / 8,
      hashOf(algorithm),
    );
  }
  if (name === "HKDF") {
    const [salt, info] = [algorithm.salt, algorithm.info].map(bytesOf);
    return node().hkdfSync(hashOf(algorithm), key.export(), salt, info, length / 8);
  }
  const publicKey = algorithm.public._keyObject;
  let secret;
  if (name === "ECDH") {
    const { crv, d } = key.export({ format: "jwk" });
    const exchange = node().createECDH(CURVES[crv]);
    exchange.setPrivateKey(decoded(d));
    secret = exchange.computeSecret(rawPublicKey(publicKey));
  } else {
    secret = node().diffieHellman({ privateKey: key, publicKey });
  }
  if (length > secret.length * 8) throw new DOMException("derived bit length is too small", "OperationError");
  return secret.subarray(0, (length ?? secret.length * 8) / 8);
}

export function mendSubtle() {
  const subtle = Object.getPrototypeOf(crypto.subtle);
  const { decrypt, encrypt, importKey, verify } = subtle;
  /** The runtime lets a key wrap others only if it may also encrypt. */
  const allowedTo = (usage, key, wanted) =>
    Object.create(key, { _usages: { value: key.usages.includes(usage) ? [usage, wanted] : [] } });
  Object.assign(subtle, {
    async sign(algorithm, cryptoKey, data) {
      const [hash, key] = signing("sign", algorithm, cryptoKey);
      if (nameOf(algorithm) !== "HMAC") return exactly(node().sign(hash, bytesOf(data), key));
      return exactly(node().createHmac(hash, key.export()).update(bytesOf(data)).digest());
    },
    async verify(algorithm, cryptoKey, signature, data) {
      const [hash, key] = signing("verify", algorithm, cryptoKey);
      if (nameOf(algorithm) === "HMAC") return verify.call(this, algorithm, cryptoKey, signature, data);
      return node().verify(hash, bytesOf(data), key, bytesOf(signature));
    },
    async encrypt(algorithm, key, data) {
      if (nameOf(algorithm) !== "RSA-OAEP") return encrypt.call(this, algorithm, key, data);
      return exactly(node().publicEncrypt(padded("encrypt", algorithm, key), bytesOf(data)));
    },
    async decrypt(algorithm, key, data) {
      if (nameOf(algorithm) !== "RSA-OAEP") return decrypt.call(this, algorithm, key, data);
      const options = padded("decrypt", algorithm, key);
      try {
        return exactly(node().privateDecrypt(options, bytesOf(data)));
      } catch {
        throw new DOMException("The operation failed for an operation-specific reason", "OperationError");
      }
    },
    async deriveBits(algorithm, key, length) {
      // The runtime's `deriveKey` calls this too.
      const usage = key.usages.includes("deriveKey") ? "deriveKey" : "deriveBits";
      return exactly(derive(algorithm, keyFor(usage, algorithm, key), length));
    },
    async importKey(format, data, algorithm, ...rest) {
      const isPoint = format === "raw" && /^(EC|ED25519|X25519)/.test(nameOf(algorithm));
      const given = isPoint ? ["jwk", jwkOfRaw(algorithm, bytesOf(data))] : [format, data];
      const key = await importKey.call(this, ...given, algorithm, ...rest);
      if (key._keyObject.asymmetricKeyType === "rsa") {
        const { n, e } = key._keyObject.export({ format: "jwk" });
        const modulusLength = BigInt(`0x${decoded(n).toString("hex")}`).toString(2).length;
        Object.assign(key.algorithm, { modulusLength, publicExponent: new Uint8Array(decoded(e)) });
      }
      return key;
    },
    async exportKey(format, { _keyObject: key, algorithm, extractable, usages }) {
      if (!extractable) throw new DOMException("key is not extractable", "InvalidAccessError");
      if (format === "jwk")
        return { key_ops: [...usages], ext: true, ...jwkAlgorithm(algorithm), ...key.export({ format }) };
      if (format !== "raw") return exactly(key.export({ format: "der", type: format }));
      if (key.type === "secret") return exactly(key.export());
      if (key.type === "public" && key.asymmetricKeyType !== "rsa") return exactly(rawPublicKey(key));
      throw new DOMException(
        `Unable to export ${algorithm.name} ${key.type} key using raw format`,
        "NotSupportedError",
      );
    },
    async wrapKey(format, key, wrapping, algorithm) {
      const exported = await this.exportKey(format, key);
      const bytes = format === "jwk" ? Buffer.from(JSON.stringify(exported)) : exported;
      return this.encrypt(algorithm, allowedTo("wrapKey", wrapping, "encrypt"), bytes);
    },
    async unwrapKey(format, wrapped, unwrapping, algorithm, ...rest) {
      const bytes = await this.decrypt(algorithm, allowedTo("unwrapKey", unwrapping, "decrypt"), wrapped);
      return this.importKey(format, format === "jwk" ? JSON.parse(bytesOf(bytes).toString()) : bytes, ...rest);
    },
  });
}

function padded(usage, algorithm, key) {
  const [padding, oaepLabel] = [node().constants.RSA_PKCS1_OAEP_PADDING, algorithm.label && bytesOf(algorithm.label)];
  return { key: keyFor(usage, algorithm, key), padding, oaepHash: hashOf(key.algorithm), oaepLabel };
}
