// The global `WebSocket`. Its peer is the host, which sends each message in one frame and keeps pings to itself.

import { addLazyGlobal } from "./runtime.js";
import { upgradeRequest } from "./upgrade.js";

const STATES = { CONNECTING: 0, OPEN: 1, CLOSING: 2, CLOSED: 3 };
/** The opcodes and close codes of RFC 6455 §5.2 and §7.4.1. */
const [TEXT, BINARY, CLOSE] = [1, 2, 8];
const [NO_STATUS, ABNORMAL] = [1005, 1006];
const MAX_REASON_BYTES = 123;

/** A client must mask its frames. This one crosses no network, so a key of zeroes will do. */
function frame(opcode, payload) {
  const lengthBytes = payload.length < 126 ? 0 : payload.length <= 0xffff ? 2 : 8;
  const head = Buffer.alloc(6 + lengthBytes);
  head[0] = 0x80 | opcode;
  head[1] = 0x80 | { 0: payload.length, 2: 126, 8: 127 }[lengthBytes];
  if (lengthBytes === 2) head.writeUInt16BE(payload.length, 2);
  if (lengthBytes === 8) head.writeUInt32BE(payload.length, 6);
  return Buffer.concat([head, payload]);
}

/** Returns a function that takes a connection's bytes, and calls `receive` with each whole frame. */
function frameReader(receive) {
  let [chunks, size, needed] = [[], 0, 2];
  return (chunk) => {
    chunks.push(chunk);
    size += chunk.length;
    while (size >= needed) {
      const bytes = chunks.length > 1 ? Buffer.concat(chunks) : chunks[0];
      const start = { 126: 4, 127: 10 }[bytes[1]] ?? 2;
      needed = start;
      if (size >= start) needed += start === 2 ? bytes[1] : start === 4 ? bytes.readUInt16BE(2) : bytes.readUInt32BE(6);
      chunks = [bytes];
      if (size < needed) return;
      const payload = bytes.subarray(start, needed);
      [chunks, size, needed] = [[bytes.subarray(needed)], size - needed, 2];
      receive(bytes[0] & 0x0f, payload);
    }
  };
}

function eventClass(name, defaults) {
  const made = class extends Event {
    constructor(type, init = {}) {
      super(type, init);
      for (const [key, value] of Object.entries(defaults)) this[key] = init[key] ?? value;
    }
  };
  return Object.defineProperty(made, "name", { value: name });
}

const EVENTS = {
  CloseEvent: { code: 0, reason: "", wasClean: false },
  ErrorEvent: { error: undefined, message: "" },
  MessageEvent: { data: null, origin: "", lastEventId: "", source: null, ports: [] },
};

function parseAddress(address) {
  const url = URL.canParse(address) ? new URL(String(address).replace(/^http/i, "ws")) : undefined;
  if (!/^wss?:$/.test(url?.protocol) || url.hash) {
    throw new DOMException("A WebSocket's address starts with ws:// or wss://, and has no fragment", "SyntaxError");
  }
  return url;
}

function defineWebSocket() {
  class WebSocket extends EventTarget {
    readyState = STATES.CONNECTING;
    binaryType = "blob";
    bufferedAmount = 0;
    extensions = "";
    protocol = "";
    #request;
    #socket;
    /** Frames leave in order, although a Blob takes time to read. */
    #sent = Promise.resolve();
    #closure = { code: ABNORMAL, reason: "", wasClean: false };

    /** As under Node, the second argument may be an object with `protocols` and `headers`. */
    constructor(address, options) {
      super();
      const url = parseAddress(address);
      const { protocols, headers } = options?.constructor === Object ? options : { protocols: options, headers: {} };
      const offered = [protocols ?? []].flat().join(", ");
      this.url = url.href;
      for (const type of ["open", "message", "error", "close"]) {
        this[`on${type}`] = null;
        this.addEventListener(type, (event) => this[`on${type}`]?.(event));
      }
      this.#request = upgradeRequest({
        protocol: url.protocol.replace("ws", "http"),
        hostname: url.hostname,
        port: url.port,
        path: url.pathname + url.search,
        auth: url.username && [url.username, url.password].map(decodeURIComponent).join(":"),
        headers: {
          ...Object.fromEntries(new Headers(headers ?? {})),
          ...(offered && { "sec-websocket-protocol": offered }),
          connection: "Upgrade",
          upgrade: "websocket",
          "sec-websocket-version": "13",
          "sec-websocket-key": Buffer.from(crypto.getRandomValues(new Uint8Array(16))).toString("base64"),
        },
      });
      this.#request.on("upgrade", (response, socket, head) => this.#open(response, socket, head));
      this.#request.on("error", (error) => this.#end(error)).end();
    }

    #open(response, socket, head) {
      const read = frameReader((opcode, payload) => this.#receive(opcode, payload));
      socket.on("data", read).on("error", (error) => this.#end(error));
      this.#socket = socket.on("close", () => this.#end());
      this.protocol = response.headers["sec-websocket-protocol"] ?? "";
      this.readyState = STATES.OPEN;
      this.dispatchEvent(new Event("open"));
      read(head);
    }

    #receive(opcode, payload) {
      if (opcode === CLOSE) {
        const code = payload.length > 0 ? payload.readUInt16BE(0) : NO_STATUS;
        this.#closure = { code, reason: payload.subarray(2).toString(), wasClean: true };
        if (this.readyState === STATES.OPEN) this.#write(CLOSE, payload.subarray(0, 2));
        this.readyState = STATES.CLOSING;
      } else if (this.readyState === STATES.OPEN) {
        const binary = () => (this.binaryType === "blob" ? new Blob([payload]) : new Uint8Array(payload).buffer);
        const data = opcode === TEXT ? payload.toString() : binary();
        this.dispatchEvent(new MessageEvent("message", { data, origin: new URL(this.url).origin }));
      }
    }

    #end(error) {
      if (this.readyState === STATES.CLOSED) return;
      this.readyState = STATES.CLOSED;
      if (error && !this.#closure.wasClean) {
        this.dispatchEvent(new globalThis.ErrorEvent("error", { error, message: error.message }));
      }
      this.dispatchEvent(new globalThis.CloseEvent("close", this.#closure));
    }

    #write(opcode, payload, counted = 0) {
      this.bufferedAmount += counted;
      this.#sent = this.#sent.then(async () => {
        const bytes = frame(opcode, payload instanceof Blob ? Buffer.from(await payload.arrayBuffer()) : payload);
        if (this.#socket.writable) this.#socket.write(bytes, () => (this.bufferedAmount -= counted));
      });
    }

    send(data) {
      if (this.readyState === STATES.CONNECTING) throw new DOMException("Sent before connected.", "InvalidStateError");
      if (this.readyState !== STATES.OPEN) return;
      if (data instanceof Blob) return this.#write(BINARY, data, data.size);
      const view = data instanceof ArrayBuffer ? new Uint8Array(data) : data;
      const isBinary = ArrayBuffer.isView(view);
      const bytes = isBinary
        ? Buffer.from(new Uint8Array(view.buffer, view.byteOffset, view.byteLength))
        : Buffer.from(String(data));
      this.#write(isBinary ? BINARY : TEXT, bytes, bytes.length);
    }

    close(code, reason = "") {
      if (code !== undefined && code !== 1000 && !(code >= 3000 && code <= 4999)) {
        throw new DOMException("A close code is 1000, or from 3000 to 4999", "InvalidAccessError");
      }
      if (Buffer.byteLength(reason) > MAX_REASON_BYTES) {
        throw new DOMException(`A reason has at most ${MAX_REASON_BYTES} bytes`, "SyntaxError");
      }
      if (this.readyState >= STATES.CLOSING) return;
      const wasOpen = this.readyState === STATES.OPEN;
      this.readyState = STATES.CLOSING;
      if (!wasOpen) return void this.#request.destroy(new Error("The WebSocket was closed before it was established"));
      const payload = Buffer.from(code || reason ? `..${reason}` : "");
      if (payload.length > 0) payload.writeUInt16BE(code ?? 1000);
      this.#write(CLOSE, payload);
    }
  }
  Object.assign(WebSocket.prototype, STATES);
  return Object.assign(WebSocket, STATES);
}

export function addWebSocket() {
  for (const [name, defaults] of Object.entries(EVENTS)) {
    if (!(name in globalThis)) addLazyGlobal(name, () => eventClass(name, defaults));
  }
  addLazyGlobal("WebSocket", defineWebSocket);
}
