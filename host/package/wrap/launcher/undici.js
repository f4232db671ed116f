// Stands in for `undici`, the npm edition of Node's own HTTP client, which speaks HTTP over raw sockets.
// Dispatchers do nothing: connections, proxies and certificates are the host's.

import { runtime } from "./runtime.js";

export function undici() {
  class Dispatcher extends runtime("events").EventEmitter {
    compose() {
      return this;
    }
    async close() {}
    async destroy() {}
  }

  async function request(url, options) {
    const response = await fetch(url, options);
    const readers = ["arrayBuffer", "blob", "json", "text"].map((name) => [name, () => response[name]()]);
    const chunks = (async function* () {
      yield* response.body ?? [];
    })();
    const body = Object.assign(runtime("stream").Readable.from(chunks), Object.fromEntries(readers));
    return { statusCode: response.status, headers: Object.fromEntries(response.headers), body };
  }

  const dispatchers = ["Agent", "Dispatcher", "EnvHttpProxyAgent", "ProxyAgent", "RetryAgent"];
  return {
    ...Object.fromEntries(dispatchers.map((name) => [name, Dispatcher])),
    getGlobalDispatcher: () => new Dispatcher(),
    setGlobalDispatcher() {},
    fetch,
    request,
    WebSocket,
    File,
    FormData,
    Headers,
    Request,
    Response,
  };
}
