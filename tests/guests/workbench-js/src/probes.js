// Code that must give the same result in a plugin as on Node. `site` is the origin of ../test/site.js.

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const nameOf = (promise) => promise.then(String, (error) => error.name);
const BYTES = [0, 0x41, 0x7f, 0x80, 0x8f, 0x90, 0xa0, 0xbb, 0xbf, 0xc0, 0xc3, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xff];

export const probes = {
  async order() {
    const seen = [];
    clearTimeout(setTimeout(() => seen.push("cleared")));
    setTimeout((word) => seen.push(word), 0, "timer");
    queueMicrotask(() => seen.push("job"));
    Promise.resolve().then(() => seen.push("then"));
    seen.push("first");
    await new Promise((resolve) => {
      const id = setInterval(() => seen.push("tick") === 7 && resolve(clearInterval(id)), 2);
    });
    async function* count() {
      for (const number of [1, 2]) yield sleep(1).then(() => number);
    }
    for await (const number of count()) seen.push(number);
    return [seen, await Promise.any([Promise.reject(new Error("no")), sleep(1).then(() => "yes")])];
  },

  async promises() {
    const [no, seen] = [() => Promise.reject(new RangeError()), []];
    const thenable = { then: (resolve) => resolve("adopted") };
    const outcomes = await Promise.allSettled([
      Promise.all([sleep(1).then(() => 1), 2, thenable]),
      Promise.all([]),
      Promise.all([1, no()]),
      Promise.all(7),
      Promise.any([no(), no()]),
      Promise.race([sleep(50), thenable]),
      Promise.resolve(1).finally(() => seen.push("kept")),
      no().finally(() => seen.push("thrown")),
      Promise.resolve(1).finally(no),
      new Promise((resolve, reject) => [resolve(1), resolve(2), reject(3), null.throws]),
    ]);
    return [outcomes.map(({ value, reason }) => value ?? reason.name), seen];
  },

  async awaiting() {
    const seen = [];
    async function steps(name, awaited) {
      try {
        seen.push(`${name} began on ${this.place} with ${arguments.length}`);
        seen.push(`${name} got ${await awaited}`);
      } catch (error) {
        seen.push(`${name} caught ${error.name}`);
      } finally {
        seen.push(`${name} ended ${await null}`);
      }
    }
    const values = [1, Promise.resolve(2), { then: (resolve) => resolve(3) }, Promise.reject(new RangeError())];
    await Promise.all(values.map((value, index) => steps.call({ place: "this" }, index, value)));
    const failures = [async ({ absent }) => absent, async () => null.early, async () => (await null).late];
    return [seen, await Promise.all(failures.map((fail) => nameOf(fail())))];
  },

  decoding() {
    let seed = 1;
    const pick = () => BYTES[(seed = (seed * 48_271) % 2_147_483_647) % BYTES.length];
    const samples = Array.from({ length: 500 }, () => Uint8Array.from({ length: 6 }, pick));
    return [...samples, new TextEncoder().encode("\ufeff\ufeffå語🦎\ud83e")].map((bytes) => {
      const decoder = new TextDecoder();
      const pieces = Array.from(bytes, (byte) => decoder.decode(Uint8Array.of(byte), { stream: true }));
      return [new TextDecoder().decode(bytes), pieces.join("") + decoder.decode()];
    });
  },

  values() {
    const url = new URL("../b c/å?x=1 2#top", "HTTPS://Bücher.example:443/a/z/");
    url.searchParams.append("y", "&=");
    const headers = new Headers({ B: " 1\xa0 ", "Set-Cookie": "a" });
    for (const name of ["b", "set-cookie", "A"]) headers.append(name, "2");
    const clone = structuredClone({ map: new Map([[1, new Date(5)]]) });
    const uuid = /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(crypto.randomUUID());
    return [url.href, [...headers], [...clone.map], uuid, new TextEncoder().encodeInto("a🦎b", new Uint8Array(4))];
  },

  async bodies(site) {
    const form = new FormData();
    form.append('wor"d', "å");
    form.append("file", new Blob(["a", Uint8Array.of(98)], { type: "text/csv" }), "ab.csv");
    const large = new Uint8Array(300_000).fill(120);
    const bodies = ["", "å", new URLSearchParams({ a: "b c" }), form, large, new Blob([large]).stream()];
    const post = async (body) => (await fetch(`${site}/mirror`, { method: "post", body, duplex: "half" })).json();
    const response = await fetch(`${site}/status/404`);
    const copy = response.clone();
    const read = [response.ok, await response.text(), await copy.text(), await nameOf(response.text())];
    return [await Promise.all(bodies.map(post)), read, (await fetch(`${site}/status/204`)).body];
  },

  async redirects(site) {
    const seen = [];
    for (const status of [302, 303, 307]) {
      const response = await fetch(`${site}/status/${status}`, { method: "POST", body: "x" });
      seen.push([response.url, response.redirected, await response.json()]);
    }
    const manual = await fetch(`${site}/status/302`, { redirect: "manual" });
    const [near, far] = [`${site}/status/302`, `${site}/elsewhere`];
    for (const url of [near, far]) seen.push(await (await fetch(url, { headers: { authorization: "k" } })).json());
    return [seen, manual.headers.get("location"), await nameOf(fetch(`${site}/loop`))];
  },

  /** The site answers neither until it has both. */
  overlap: (site) => Promise.all([1, 2].map(async () => (await fetch(`${site}/pair`)).text())),

  async failures(site) {
    const controller = new AbortController();
    const stalled = await fetch(`${site}/stalled`, { signal: controller.signal });
    setTimeout(() => controller.abort(), 5);
    // Left unread and unanswered when the call ends.
    await fetch(`${site}/stalled`);
    fetch(`${site}/silent`).catch(String);
    return [
      await nameOf(stalled.text()),
      await nameOf(fetch(`${site}/silent`, { signal: AbortSignal.timeout(20) })),
      await nameOf(fetch(`${site}/cut`).then((response) => response.text())),
      await nameOf(fetch("not a URL")),
    ];
  },
};
