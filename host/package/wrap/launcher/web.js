// Mends the runtime's `Request` and `Response` where they follow a browser's, or fall short of Node's.

export function mendClasses() {
  // The runtime empties the response to a `redirect: "manual"` with this method.
  Object.assign(Object.getPrototypeOf(Reflect.get(Response.error(), "nativeResponse")), { makeOpaque() {} });

  // The runtime keeps only the last of the headers that share a name, such as Set-Cookie.
  override(Response.prototype, "headers", function (inherited) {
    return this.nativeResponse ? new Headers(this.nativeResponse.headers) : inherited();
  });
  override(Request.prototype, "body", function (inherited) {
    return (this._body ?? null) === null ? null : inherited();
  });

  // The runtime ignores the options of a request that is made from another.
  globalThis.Request = new Proxy(Request, {
    construct(target, [input, options], subclass) {
      const given = Object.entries(options ?? {}).filter(([, value]) => value !== undefined);
      if (!(input instanceof target) || given.length === 0) {
        return Reflect.construct(target, [input, options ?? {}], subclass);
      }
      const [inherited, body] = ["_options", "_body"].map((name) => Reflect.get(input, name));
      const merged = { ...inherited, headers: input.headers, body, ...Object.fromEntries(given) };
      return Reflect.construct(target, [input.url, merged], subclass);
    },
  });
}

function override(prototype, name, getter) {
  const { get } = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, {
    get() {
      return getter.call(this, () => get.call(this));
    },
  });
}

/** Only a request whose body is a stream gets its redirect back from the runtime. */
export function asStream(body, headers) {
  if (!(body instanceof FormData)) return new Blob(body ? [body] : []).stream();
  const boundary = `vivarium-${crypto.randomUUID()}`;
  const quoted = (text) => `"${text.replace(/["\r\n]/g, encodeURIComponent)}"`;
  const parts = [...body].flatMap(([name, value]) => {
    const file =
      typeof value === "string"
        ? ""
        : `; filename=${quoted(value.name)}\r\nContent-Type: ${value.type || "application/octet-stream"}`;
    return [`--${boundary}\r\nContent-Disposition: form-data; name=${quoted(name)}${file}\r\n\r\n`, value, "\r\n"];
  });
  const form = new Blob([...parts, `--${boundary}--\r\n`]);
  headers.set("content-type", `multipart/form-data; boundary=${boundary}`);
  headers.set("content-length", String(form.size));
  return form.stream();
}
