// `crypto`. The runtime's ignores `dsaEncoding`, with which JSON Web Tokens and `crypto.subtle` ask for a bare signature.

import { bytesOf, extend, runtime } from "./runtime.js";

const [SEQUENCE, INTEGER, ONE_LENGTH_BYTE] = [0x30, 0x02, 0x81];

/** The bytes of each half of a bare signature, if the options ask for one and the key is on a curve. */
function halfLength(options) {
  if (options?.dsaEncoding !== "ieee-p1363") return undefined;
  const { createPublicKey, KeyObject } = runtime("crypto");
  const key = options.key instanceof KeyObject ? options.key : createPublicKey(options);
  return key.asymmetricKeyType === "ec" ? Buffer.from(key.export({ format: "jwk" }).x, "base64url").length : undefined;
}

function toBare(der, half) {
  const bare = Buffer.alloc(2 * half);
  let at = der[1] === ONE_LENGTH_BYTE ? 3 : 2;
  for (const end of [half, 2 * half]) {
    const next = at + 2 + der[at + 1];
    const digits = der.subarray(Math.max(at + 2, next - half), next);
    bare.set(digits, end - digits.length);
    at = next;
  }
  return bare;
}

function toDer(bare, half) {
  const integers = [bare.subarray(0, half), bare.subarray(half)].flatMap((number) => {
    const digits = [...number];
    while (digits.length > 1 && digits[0] === 0) digits.shift();
    if (digits[0] >= 0x80) digits.unshift(0);
    return [INTEGER, digits.length, ...digits];
  });
  return Buffer.of(SEQUENCE, ...(integers.length >= 0x80 ? [ONE_LENGTH_BYTE] : []), integers.length, ...integers);
}

/** `sign` gives a signature in DER. */
function signed(options, sign) {
  const half = halfLength(options);
  return half ? toBare(sign(), half) : sign();
}

/** `verify` takes a signature in DER. */
function verified(options, signature, verify) {
  const half = halfLength(options);
  return half ? signature.length === 2 * half && verify(toDer(signature, half)) : verify(signature);
}

/** A function that answers through a callback if it is given one after its `count` arguments. */
const withCallback =
  (count, answer) =>
  (...given) => {
    const done = given[count];
    if (!done) return answer(...given);
    try {
      process.nextTick(done, null, answer(...given));
    } catch (error) {
      process.nextTick(done, error);
    }
  };

export function crypto() {
  const inherited = runtime("crypto");
  return extend(inherited, {
    sign: withCallback(3, (hash, data, key) => signed(key, () => inherited.sign(hash, data, key))),
    verify: withCallback(4, (hash, data, key, signature) =>
      verified(key, bytesOf(signature), (der) => inherited.verify(hash, data, key, der)),
    ),
    createSign(hash) {
      const signer = inherited.createSign(hash);
      const sign = signer.sign.bind(signer);
      signer.sign = (key, encoding) => {
        const signature = signed(key, () => sign(key));
        return encoding && encoding !== "buffer" ? signature.toString(encoding) : signature;
      };
      return signer;
    },
    createVerify(hash) {
      const verifier = inherited.createVerify(hash);
      const verify = verifier.verify.bind(verifier);
      verifier.verify = (key, signature, encoding) => {
        const bytes = typeof signature === "string" ? Buffer.from(signature, encoding) : bytesOf(signature);
        return verified(key, bytes, (der) => verify(key, der));
      };
      return verifier;
    },
  });
}
