// An HTTP request that opens a WebSocket. The host answers it and carries the messages, so it needs no `tcp://` rule.

import { net, OPEN } from "./net.js";
import { coded, native, runtime } from "./runtime.js";

const END_OF_HEAD = "\r\n\r\n";

export function isUpgrade(headers) {
  return Object.entries(headers ?? {}).some(([name, value]) => /^upgrade$/i.test(name) && /^websocket$/i.test(value));
}

async function openChannel(host, port, secure) {
  const channel = new native.connections.Channel();
  channel.openWeb(host, port, secure);
  return channel;
}

/** The host writes this head itself, and ends the connection in place of any answer but 101. */
function parseResponse(head, socket) {
  const [status, ...lines] = head.split("\r\n");
  const pairs = lines.map((line) => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 1).trim()]);
  const headers = {};
  for (const [name, value] of pairs) {
    if (name === "set-cookie") (headers[name] ??= []).push(value);
    else headers[name] = name in headers ? `${headers[name]}, ${value}` : value;
  }
  const [, statusCode, statusMessage] = /^\S+ (\d+) ?(.*)/.exec(status);
  const fields = { statusCode: Number(statusCode), statusMessage, headers, rawHeaders: pairs.flat(), socket };
  return Object.assign(runtime("stream").Readable.from([]), fields, { httpVersion: "1.1" });
}

/** Makes as much of a `ClientRequest` as a WebSocket library uses. */
export function upgradeRequest(options) {
  const { protocol, hostname, port, path, auth, headers, signal, timeout } = options;
  const { validateHeaderName, validateHeaderValue } = runtime("http");
  const [host, secure] = [(hostname || "localhost").replace(/^\[|\]$/g, ""), protocol === "https:"];
  if (/[^!-\xff]/.test(path ?? ""))
    throw coded("ERR_UNESCAPED_CHARACTERS", "Request path contains unescaped characters");
  const socket = new (net().Socket)({ signal });
  const request = new (runtime("events").EventEmitter)();
  const fields = new Map();
  let head = Buffer.alloc(0);

  const listeners = Object.entries({
    data(bytes) {
      head = Buffer.concat([head, bytes]);
      const end = head.indexOf(END_OF_HEAD);
      if (end < 0) return;
      const response = parseResponse(head.toString("latin1", 0, end), socket);
      if (response.statusCode !== 101)
        return void socket.destroy(new Error(`The handshake got ${response.statusCode}`));
      for (const [event, listener] of listeners) socket.removeListener(event, listener);
      // The stream flows again once its new owner listens.
      socket.readableFlowing = null;
      if (!request.emit("upgrade", response, socket, head.subarray(end + END_OF_HEAD.length))) socket.destroy();
      request.emit("close");
    },
    end: () => socket.destroy(coded("ECONNRESET", "socket hang up")),
    error: (error) => request.emit("error", error),
    timeout: () => request.emit("timeout"),
    close: () => request.emit("close"),
  });
  for (const [event, listener] of listeners) socket.on(event, listener);
  socket.setTimeout(timeout);

  Object.assign(request, {
    method: "GET",
    path: path || "/",
    protocol,
    host,
    socket,
    getHeader: (name) => fields.get(name.toLowerCase()),
    getHeaders: () => Object.fromEntries(fields),
    hasHeader: (name) => fields.has(name.toLowerCase()),
    removeHeader: (name) => void fields.delete(name.toLowerCase()),
    setHeader(name, value) {
      validateHeaderName(name);
      validateHeaderValue(name, value);
      fields.set(name.toLowerCase(), value);
      return request;
    },
    setTimeout(milliseconds, listener) {
      socket.setTimeout(milliseconds);
      return listener ? request.once("timeout", listener) : request;
    },
    end() {
      if (socket.destroyed || socket.bytesWritten > 0) return request;
      const lines = [...fields].flatMap(([name, value]) => [value].flat().map((one) => `${name}: ${one}`));
      socket[OPEN](openChannel(host, Number(port) || (secure ? 443 : 80), secure), "connect");
      socket.write([`GET ${request.path} HTTP/1.1`, ...lines].join("\r\n") + END_OF_HEAD, "latin1");
      process.nextTick(() => request.emit("socket", socket));
      return request;
    },
    abort: () => void request.destroy(),
    destroy(error) {
      socket.destroy(error ?? coded("ECONNRESET", "socket hang up"));
      return request;
    },
  });
  if (auth) request.setHeader("authorization", `Basic ${Buffer.from(auth).toString("base64")}`);
  for (const [name, value] of Object.entries(headers)) request.setHeader(name, value);
  return request;
}
