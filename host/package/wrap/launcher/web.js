// Mends the runtime's `Request` where it follows a browser's, or falls short of Node's.

export function mendRequest() {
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

/** A form as a file of bytes, whose type has its boundary. */
export function blobOfForm(form) {
  const boundary = `vivarium-${crypto.randomUUID()}`;
  const quoted = (text) => `"${text.replace(/["\r\n]/g, encodeURIComponent)}"`;
  const parts = [...form].flatMap(([name, value]) => {
    const file =
      typeof value === "string"
        ? ""
        : `; filename=${quoted(value.name)}\r\nContent-Type: ${value.type || "application/octet-stream"}`;
    return [`--${boundary}\r\nContent-Disposition: form-data; name=${quoted(name)}${file}\r\n\r\n`, value, "\r\n"];
  });
  return new Blob([...parts, `--${boundary}--\r\n`], { type: `multipart/form-data; boundary=${boundary}` });
}
