// `http` and `https`. The runtime sends a plain request through wasi:http, but opens a socket for any that brings an
// agent or a connection of its own, and those are the host's business here.

import { listening } from "./blockers.js";
import { HOSTS_HEADERS } from "./fetch.js";
import { extend, runtime } from "./runtime.js";
import { isUpgrade, upgradeRequest } from "./upgrade.js";

export function client(protocol) {
  const http = runtime("http");

  function request(...given) {
    const callback = typeof given.at(-1) === "function" ? given.pop() : undefined;
    const parts = given.map((part) =>
      typeof part === "string" || part instanceof URL ? runtime("url").urlToHttpOptions(new URL(part)) : part,
    );
    const { method, host, hostname, port, path, auth, headers, signal, timeout } = Object.assign({}, ...parts);
    const kept = Object.entries(headers ?? {}).filter(([name]) => !HOSTS_HEADERS.test(name));
    const options = { protocol, method, hostname: hostname || host, port, path, auth, signal, timeout };
    if (isUpgrade(headers)) return upgradeRequest({ ...options, headers });
    return http.request({ ...options, headers: Object.fromEntries(kept) }, callback);
  }

  function createServer(...given) {
    const server = http.createServer(...given.filter((part) => typeof part === "function"));
    server.listen = () => {
      process.nextTick((error) => server.emit("error", error), listening());
      return server;
    };
    return server;
  }

  return extend(http, { request, get: (...given) => request(...given).end(), createServer });
}
