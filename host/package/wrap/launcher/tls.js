// `tls`, as a client. The host does the cryptography, and the ciphertext travels on a socket of the server's.

import { net, OPEN, parseTarget, TAKE } from "./net.js";
import { coded, extend, native, runtime } from "./runtime.js";

/** The cases of `verification` in connections.wit. */
const [FULL, CHAIN, NONE] = [0, 1, 2];
/** The most that the host takes at once. */
const CHUNK_BYTES = 65536;
const NOTHING = new Uint8Array();
/** A certificate has, under this key, the name that the host checked it for, and what was wrong. */
const CHECKED = Symbol("checked");

const pem = (...parts) =>
  parts
    .flat()
    .filter(Boolean)
    .map((part) => Buffer.from(part.pem ?? part).toString())
    .join("\n");

function createSecureContext(options) {
  if (options?.pfx) throw coded("ENOSYS", "tls cannot read `pfx` in the sandbox. Give it `cert` and `key` in PEM");
  const { ca, cert, key } = options ?? {};
  return { context: { ca, cert, key } };
}

/** Stands for the host's own check, which a server may pass as its option or call from its own. */
function checkServerIdentity(name, certificate) {
  const checked = certificate[CHECKED];
  const isSameName = checked?.name.toLowerCase() === String(name).toLowerCase();
  const fault = isSameName ? checked.distrust : `only the \`servername\` of a connection can be checked, and not ${name}`;
  return fault ? coded("ERR_TLS_CERT_ALTNAME_INVALID", `TLS failed: ${fault}`) : undefined;
}

const nameOf = ({ servername, host, socket }) => servername || host || socket._host || "localhost";

function isStrict({ rejectUnauthorized = process.env.NODE_TLS_REJECT_UNAUTHORIZED !== "0" }) {
  return rejectUnauthorized !== false;
}

function startSession(options) {
  const { ca, cert, key } = (options.secureContext ?? createSecureContext(options)).context;
  const checksName = (options.checkServerIdentity ?? checkServerIdentity) === checkServerIdentity;
  const extra = !ca && process.env.NODE_EXTRA_CA_CERTS;
  return new native.connections.Tls({
    serverName: nameOf(options),
    verification: !isStrict(options) ? NONE : checksName ? FULL : CHAIN,
    systemRoots: !ca,
    roots: pem(ca, extra && runtime("fs").existsSync(extra) && runtime("fs").readFileSync(extra)),
    identity: pem(cert, key),
    protocols: Array.isArray(options.ALPNProtocols) ? options.ALPNProtocols.map(String) : [],
  });
}

/** A channel's `read`, for any stream. */
function readerOf(stream) {
  if (stream[TAKE]) return stream[TAKE]();
  const chunks = stream.iterator({ destroyOnReturn: false });
  return async () => (await chunks.next()).value ?? NOTHING;
}

function* pieces(bytes) {
  for (let start = 0; start < bytes.length; start += CHUNK_BYTES) yield bytes.subarray(start, start + CHUNK_BYTES);
}

/** TLS on a stream, as a channel. */
class SecureChannel {
  #plaintext = [];
  #isClosed = false;
  isEstablished = false;

  constructor(session, stream) {
    this.session = session;
    this.stream = stream;
    this.readStream = readerOf(stream);
  }

  #send(ciphertext) {
    return new Promise((resolve, reject) => {
      this.stream.write(Buffer.from(ciphertext.buffer), (error) => (error ? reject(error) : resolve(undefined)));
    });
  }

  #receive(ciphertext) {
    const { plaintext, reply, isEstablished, isClosed } = this.session.receive(ciphertext);
    if (plaintext.length > 0) this.#plaintext.push(plaintext);
    if (reply.length > 0 && this.stream.writable) this.stream.write(Buffer.from(reply.buffer));
    [this.isEstablished, this.#isClosed] = [isEstablished, isClosed];
  }

  async #advance() {
    const ciphertext = await this.readStream();
    if (ciphertext.length === 0) this.#isClosed = true;
    for (const piece of pieces(ciphertext)) this.#receive(piece);
  }

  async shakeHands() {
    this.#receive(NOTHING);
    while (!this.isEstablished) {
      if (this.#isClosed) {
        throw coded("ECONNRESET", "Client network socket disconnected before secure TLS connection was established");
      }
      await this.#advance();
    }
  }

  async read() {
    while (this.#plaintext.length === 0 && !this.#isClosed) await this.#advance();
    return this.#plaintext.shift() ?? NOTHING;
  }

  async write(bytes) {
    for (const piece of pieces(bytes)) await this.#send(this.session.send(piece));
  }

  /** A peer that has said goodbye may be gone before it hears ours, which is no failure. */
  async shutDown() {
    if (!this.#isClosed && this.stream.writable) await this.#send(this.session.close());
    this.stream.end();
  }

  close() {
    this.session.free();
    this.stream.destroy();
  }
}

function describeCertificate({ chain: [der], distrust }, name) {
  const raw = Buffer.from(der.buffer);
  const fingerprint = (hash) =>
    runtime("crypto").createHash(hash).update(raw).digest("hex").toUpperCase().match(/../g).join(":");
  return {
    raw,
    fingerprint: fingerprint("sha1"),
    fingerprint256: fingerprint("sha256"),
    fingerprint512: fingerprint("sha512"),
    [CHECKED]: { name, distrust },
  };
}

function defineSocket() {
  /** @type {any} */
  const Socket = net().Socket;
  return class TLSSocket extends Socket {
    encrypted = true;
    authorized = false;
    authorizationError = null;
    alpnProtocol = null;
    #options;
    #stream;
    #session;
    #facts;
    #name;

    /** The handshake begins once the stream is connected. Without a stream, `connect` makes one. */
    constructor(stream, options) {
      super(options);
      if (options?.isServer) throw coded("ENOSYS", "A wrapped server can be only the client of a TLS connection");
      this.#options = { ...options };
      if (stream) this.#secure(stream);
    }

    connect(...given) {
      const { options, listener } = parseTarget(given);
      if (listener) this.once("connect", listener);
      this.#options.host ??= options.host;
      this.#secure(new (net().Socket)().connect(options));
      return this;
    }

    #secure(stream) {
      this.#stream = stream;
      stream.on("error", (error) => this.destroy(error)).on("close", () => this.destroy());
      Socket.prototype[OPEN].call(this, this.#open(stream), "secure", "secureConnect");
    }

    async #open(stream) {
      // The constructor's caller may still have options to set.
      await undefined;
      const isNew = stream.connecting;
      if (isNew) await runtime("events").once(stream, "connect");
      for (const end of ["remote", "local"]) {
        for (const part of ["Address", "Port", "Family"]) this[end + part] = stream[end + part];
      }
      if (isNew) for (const event of ["connect", "ready"]) this.emit(event);
      const options = { ...this.#options, socket: stream };
      const channel = new SecureChannel((this.#session = startSession(options)), stream);
      await channel.shakeHands();
      [this.#facts, this.#name] = [this.#session.session(), nameOf(options)];
      this.alpnProtocol = this.#facts.protocol ?? false;
      this.servername = options.servername ?? false;
      this.#judge(options);
      return channel;
    }

    /** The host has refused whatever it was told to. A server's own check of the name is left. */
    #judge(options) {
      const rejects = isStrict(options);
      const error = rejects && options.checkServerIdentity?.(nameOf(options), this.getPeerCertificate());
      if (error) throw error;
      this.authorizationError = rejects ? null : (this.#facts.distrust ?? null);
      this.authorized = this.authorizationError === null;
    }

    _destroy(error, done) {
      this.#session?.free();
      this.#stream?.destroy();
      super._destroy(error, done);
    }

    getPeerCertificate() {
      return this.#facts ? describeCertificate(this.#facts, this.#name) : {};
    }

    getProtocol() {
      return this.#facts?.version ?? null;
    }

    getCipher() {
      const { cipher, version } = this.#facts ?? {};
      return cipher && { name: cipher, standardName: cipher, version };
    }

    setServername(name) {
      this.#options.servername = name;
    }

    /** Sessions are never resumed, so there is none to keep. */
    getSession() {}

    isSessionReused() {
      return false;
    }

    /** A peer must take records of every size. */
    setMaxSendFragment() {
      return false;
    }
  };
}

export function tls() {
  const TLSSocket = defineSocket();
  function connect(...given) {
    const { options, listener } = parseTarget(given);
    const socket = new TLSSocket(options.socket, options).setTimeout(options.timeout);
    if (listener) socket.once("secureConnect", listener);
    return options.socket ? socket : socket.connect(options);
  }
  return extend(runtime("tls"), { TLSSocket, checkServerIdentity, connect, createSecureContext });
}
