// `net`. A socket is a stream over a channel, which is a TCP connection, TLS on one, or a WebSocket's way to the host.

import { blocked, listening } from "./blockers.js";
import { coded, extend, native, runtime } from "./runtime.js";

/**
 * @typedef {object} Channel
 * @property {() => Promise<Uint8Array>} read Gives the next bytes, or none at the end.
 * @property {(bytes: Uint8Array) => Promise<void>} write
 * @property {() => void | Promise<void>} shutDown Ends the sending half.
 * @property {() => void} close
 */

const CODES = {
  denied: "EACCES",
  limit: "EMFILE",
  invalid: "EINVAL",
  dns: "ENOTFOUND",
  refused: "ECONNREFUSED",
  unreachable: "EHOSTUNREACH",
  timeout: "ETIMEDOUT",
  reset: "ECONNRESET",
  certificate: "UNABLE_TO_VERIFY_LEAF_SIGNATURE",
  tls: "EPROTO",
};
/** The milliseconds that an address gets when another is behind it. */
const ATTEMPT_TIME = 4000;

/** These keys are for `tls` and WebSockets, which give a socket its channel or take that over. */
export const OPEN = Symbol("open");
export const TAKE = Symbol("take");

/** Gives one of the host's failures the `code` that Node would. */
function withCode(error) {
  if (error.fault) error.code ??= CODES[error.fault];
  return error;
}

const familyOf = (address) => (address.includes(":") ? "IPv6" : "IPv4");

/** Reads `(options)`, `(path)` or `(port, host, options)`, each with a listener at its end or none. */
export function parseTarget(given) {
  const [first, ...rest] = Array.isArray(given[0]) ? given[0] : given;
  const listener = rest.find((part) => typeof part === "function");
  if (typeof first === "object") return { options: first, listener };
  const target = Number.isNaN(Number(first))
    ? { path: first }
    : { port: first, host: rest.find((part) => typeof part === "string") };
  return { options: { ...target, ...rest.find((part) => typeof part === "object") }, listener };
}

/** Tries each of the host's addresses in turn. `note` gets each channel, so that a socket can close it. */
async function dial(host, port, note) {
  const found = await native.connections.addresses(host, port);
  const addresses = ["IPv4", "IPv6"].flatMap((family) => found.filter((address) => familyOf(address) === family));
  let failure;
  for (const address of addresses) {
    const channel = new native.connections.Channel();
    if (!note(channel)) break;
    const timer = address === addresses.at(-1) ? undefined : setTimeout(() => channel.close(), ATTEMPT_TIME);
    try {
      return { channel, address, local: await channel.connect(address, port) };
    } catch (error) {
      failure ??= Object.assign(error, { syscall: "connect", address, port });
    } finally {
      clearTimeout(timer);
    }
  }
  throw failure ?? coded("ENOTFOUND", `No address was found for ${host}`);
}

function defineSocket() {
  return class Socket extends runtime("stream").Duplex {
    connecting = false;
    bytesRead = 0;
    bytesWritten = 0;
    /** @type {Channel | undefined} */
    #channel;
    /** A channel that is still connecting. */
    #attempt;
    /** What waits for the channel. */
    #waiting = [];
    /** The read that is under way, which TLS may take over. */
    #reading;
    #isTaken = false;
    #timer;

    constructor(options) {
      const { allowHalfOpen = false, highWaterMark, signal } = options ?? {};
      super({ allowHalfOpen, highWaterMark, signal, emitClose: false });
    }

    connect(...given) {
      const { options, listener } = parseTarget(given);
      const port = Number(options.port);
      if (!options.path && !(Number.isInteger(port) && port >= 0 && port <= 0xffff)) {
        const message = `Port should be >= 0 and < 65536. Received ${options.port}.`;
        throw Object.assign(new RangeError(message), { code: "ERR_SOCKET_BAD_PORT" });
      }
      if (listener) this.once("connect", listener);
      if (this.destroyed) this.#revive();
      this._host = options.host || "localhost";
      this[OPEN](this.#dial(options.path, this._host, port), "connect", "ready");
      return this;
    }

    /** Node lets a socket that has closed connect again. */
    #revive() {
      this._undestroy();
      this.#channel = this.#reading = undefined;
    }

    async #dial(path, host, port) {
      if (path) throw blocked("Unix sockets", `the server tried to connect to ${path}`);
      const note = (channel) => !this.destroyed && (this.#attempt = channel);
      const { channel, address, local } = await dial(host, port, note);
      Object.assign(this, { remoteAddress: address, remotePort: port, remoteFamily: familyOf(address) });
      Object.assign(this, { localAddress: local.address, localPort: local.port, localFamily: familyOf(address) });
      return channel;
    }

    /**
     * Emits these events once the channel is open.
     * @param {Promise<Channel>} opening
     * @param {string[]} events
     */
    [OPEN](opening, ...events) {
      this.connecting = true;
      this.#settle(opening, (channel) => {
        if (this.destroyed) return channel.close();
        [this.#channel, this.connecting] = [channel, false];
        this.#touch();
        for (const resume of this.#waiting.splice(0)) resume();
        for (const event of events) this.emit(event);
        if (!this.isPaused()) this.read(0);
      });
    }

    /** Hands over all that will arrive from now on, as a channel's `read`. */
    [TAKE]() {
      this.#isTaken = true;
      return () => {
        const reading = this.#reading ?? this.#channel.read();
        this.#reading = undefined;
        return reading;
      };
    }

    /** Listeners run outside the promise, so that what they throw is an uncaught exception, as under Node. */
    #settle(promise, then, fail = (error) => void this.destroy(error)) {
      promise.then(
        (value) => process.nextTick(then, value),
        (error) => process.nextTick(fail, withCode(error)),
      );
    }

    #whenOpen(act) {
      if (this.#channel) act();
      else this.#waiting.push(act);
    }

    _read() {
      this.#whenOpen(() => {
        if (this.#isTaken || this.#reading) return;
        const reading = (this.#reading = this.#channel.read());
        const isOurs = () => !this.#isTaken && this.#reading === reading;
        const receive = (bytes) => {
          if (!isOurs()) return;
          this.#reading = undefined;
          this.#touch();
          this.bytesRead += bytes.length;
          this.push(bytes.length > 0 ? Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length) : null);
          // Without a read, a socket that nobody listens to would never end.
          if (bytes.length === 0) this.read(0);
        };
        this.#settle(reading, receive, (error) => void (isOurs() && this.destroy(error)));
      });
    }

    _write(bytes, _encoding, done) {
      if (!this.#channel && !this.connecting) return done(coded("ERR_SOCKET_CLOSED", "Socket is closed"));
      this.bytesWritten += bytes.length;
      this.#whenOpen(() => {
        this.#touch();
        this.#settle(this.#channel.write(bytes), () => done(), done);
      });
    }

    _writev(writes, done) {
      this._write(Buffer.concat(writes.map(({ chunk }) => chunk)), "buffer", done);
    }

    _final(done) {
      if (!this.#channel && !this.connecting) return done();
      this.#whenOpen(() => this.#settle(Promise.resolve(this.#channel.shutDown()), () => done(), done));
    }

    _destroy(error, done) {
      this.connecting = false;
      this.#waiting.length = 0;
      clearTimeout(this.#timer);
      (this.#channel ?? this.#attempt)?.close();
      done(error);
      process.nextTick(() => this.emit("close", Boolean(error)));
    }

    #touch() {
      clearTimeout(this.#timer);
      if (this.timeout > 0 && !this.destroyed) {
        this.#timer = setTimeout(() => this.emit("timeout"), this.timeout).unref();
      }
    }

    setTimeout(milliseconds, listener) {
      this.timeout = milliseconds;
      if (listener) this[milliseconds > 0 ? "once" : "removeListener"]("timeout", listener);
      this.#touch();
      return this;
    }

    get pending() {
      return !this.#channel || this.destroyed;
    }

    get readyState() {
      if (this.connecting) return "opening";
      if (this.readable) return this.writable ? "open" : "readOnly";
      return this.writable ? "writeOnly" : "closed";
    }

    get bufferSize() {
      return this.writableLength;
    }

    address() {
      return this.localAddress ? { address: this.localAddress, family: this.localFamily, port: this.localPort } : {};
    }

    destroySoon() {
      if (this.writableFinished) this.destroy();
      else this.end().once("finish", () => this.destroy());
    }

    resetAndDestroy() {
      return this.destroy();
    }

    /** The host turns Nagle's algorithm off and keep-alive on, for every connection. */
    setNoDelay() {
      return this;
    }

    setKeepAlive() {
      return this;
    }

    /** The host ends a server, whatever sockets that has open. */
    ref() {
      return this;
    }

    unref() {
      return this;
    }
  };
}

let module;

export function net() {
  if (module) return module;
  const [inherited, Socket] = [runtime("net"), defineSocket()];
  inherited.Server.prototype.listen = function () {
    process.nextTick((error) => this.emit("error", error), listening());
    return this;
  };
  function connect(...given) {
    const { options } = parseTarget(given);
    return new Socket(options).setTimeout(options.timeout).connect(...given);
  }
  return (module = extend(inherited, { Socket, Stream: Socket, connect, createConnection: connect }));
}
