// The skeleton's `Buffer` searches and encodes a byte at a time in JavaScript. QuickJS has native code for the usual
// cases.

/** @type {any} */
const Bytes = Uint8Array;
const { indexOf: findByte, toBase64, toHex } = Bytes.prototype;
const BASE64URL = { alphabet: "base64url", omitPadding: true };
const ENCODERS = {
  __proto__: null,
  base64: (bytes) => toBase64.call(bytes),
  base64url: (bytes) => toBase64.call(bytes, BASE64URL),
  hex: (bytes) => toHex.call(bytes),
};
const DECODERS = {
  __proto__: null,
  base64: (text) => Bytes.fromBase64(text),
  base64url: (text) => Bytes.fromBase64(text, BASE64URL),
  hex: (text) => Bytes.fromHex(text),
};

function find(bytes, needle, from) {
  const last = bytes.length - needle.length;
  for (let at = findByte.call(bytes, needle[0], from); at >= 0 && at <= last;) {
    let matched = 1;
    while (matched < needle.length && bytes[at + matched] === needle[matched]) matched++;
    if (matched === needle.length) return at;
    at = findByte.call(bytes, needle[0], at + 1);
  }
  return -1;
}

export function hastenBuffers() {
  const { from, prototype } = Buffer;
  const { indexOf, toString } = prototype;

  prototype.indexOf = function (value, start, encoding) {
    if (encoding === undefined && (start === undefined || start >= 0) && this instanceof Uint8Array) {
      if (typeof value === "string" && value.length === 1 && value < "\x80") {
        return findByte.call(this, value.charCodeAt(0), start);
      }
      const needle = typeof value === "string" ? from(value) : value;
      if (needle instanceof Uint8Array && needle.length > 0) return find(this, needle, start);
    }
    return indexOf.call(this, value, start, encoding);
  };

  prototype.toString = function (encoding, start, end) {
    const encode = start === undefined && end === undefined && ENCODERS[encoding];
    return encode ? encode(this) : toString.call(this, encoding, start, end);
  };

  /** @type {any} */ (Buffer).from = function (value, encoding, length) {
    const decode = typeof value === "string" && DECODERS[encoding];
    try {
      if (decode) return from(decode(value).buffer);
    } catch {
      // Node makes what it can of text that the standard refuses.
    }
    return from(value, encoding, length);
  };
}
