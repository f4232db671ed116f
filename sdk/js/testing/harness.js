// The client of `vivarium harness`. ./index.d.ts documents it.

import { Buffer } from "node:buffer";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

const binary = () => process.env.VIVARIUM || "vivarium";

/** @param {NodeJS.ErrnoException} cause */
function explain(cause) {
  throw cause.code === "ENOENT"
    ? new Error("Cannot run vivarium. Put it on PATH, or name it in VIVARIUM.", { cause })
    : cause;
}

/** @type {Promise<string> | undefined} */
let built;

async function build() {
  const file = resolve(".vivarium/test.wasm");
  await promisify(execFile)(binary(), ["build", "--output", file]).catch(explain);
  return file;
}

/** @type {typeof import("./index.js").start} */
export async function start({ plugin = process.env.VIVARIUM_PLUGIN, flags = [] } = {}) {
  const host = spawn(binary(), ["harness", plugin || (await (built ??= build())), ...flags], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  await once(host, "spawn").catch(explain);
  const ended = once(host, "close");
  const replies = createInterface({ input: host.stdout })[Symbol.asyncIterator]();
  // That the host has ended shows as a missing reply.
  host.stdin.on("error", () => {});

  const handles = [host, /** @type {import("node:net").Socket} */ (host.stdout)];
  let waiting = 0;

  /**
   * Keeps Node running only while something waits for the host.
   * @template T
   * @param {Promise<T>} work
   */
  function wait(work) {
    if (!waiting++) handles.forEach((handle) => handle.ref());
    return work.finally(() => --waiting || handles.forEach((handle) => handle.unref()));
  }

  /** @param {object} request */
  async function send(request) {
    host.stdin.write(`${JSON.stringify(request)}\n`);
    const { done, value } = await wait(replies.next());
    if (done) throw new Error("The host has ended. Its log, on standard error, says why.");
    const reply = JSON.parse(value);
    if ("error" in reply) throw new Error(reply.error);
    return reply.ok;
  }

  async function close() {
    host.stdin.end();
    await wait(ended);
  }

  await send({ op: "timers" });
  return {
    async call(tool, args, answers) {
      const result = await send({ op: "call", tool, arguments: args, answers });
      const text = result.content.flatMap((/** @type {{ text?: string }} */ block) => block.text ?? []).join("\n");
      if (result.isError) throw new Error(text, { cause: result });
      return { ...result, text };
    },
    request: (method, params, answers) => send({ op: "request", method, params, answers }),
    grant: (grant) => send({ op: "grant", ...grant }),
    timers: () => send({ op: "timers" }),
    fireTimer: async (name) => void (await send({ op: "fire_timer", name })),
    async webhook(name, { json, body, headers, ...rest } = {}) {
      if (json !== undefined && body !== undefined) throw new TypeError("Give `json` or `body`, not both.");
      const given = new Headers(headers);
      if (json !== undefined && !given.has("content-type")) given.set("content-type", "application/json");
      const bytes = Buffer.from(json === undefined ? (body ?? "") : JSON.stringify(json));
      const members = { ...rest, headers: Object.fromEntries(given), body_base64: bytes.toString("base64") };
      const reply = await send({ op: "webhook", name, ...members });
      const answer = reply.body_base64 ? Buffer.from(reply.body_base64, "base64") : null;
      return new Response(answer, { status: reply.status, headers: reply.headers });
    },
    nextEvent: (timeoutMs) => send({ op: "next_event", timeout_ms: timeoutMs }),
    nextMessage: (timeoutMs) => send({ op: "next_message", timeout_ms: timeoutMs }),
    answerInference: (text, timeoutMs) => send({ op: "answer_inference", text, timeout_ms: timeoutMs }),
    close,
    [Symbol.asyncDispose]: close,
  };
}
