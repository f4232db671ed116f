// tests/e2e/javascript runs this.

import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { start } from "../../../../sdk/js/testing/harness.js";
import { probes } from "../src/probes.js";
import { serve } from "./site.js";

test("the web's globals behave as Node's do", async (t) => {
  const other = await serve(t);
  const site = await serve(t, other);
  const plugin = await start({ flags: ["--net", site, "--net", other] });
  for (const [name, probe] of Object.entries(probes)) {
    await t.test(name, async () => {
      const { text } = await plugin.call("probe", { name, site });
      assert.deepEqual(JSON.parse(text), JSON.parse(JSON.stringify(await probe(site))));
    });
  }
  await t.test("an upload stops when it is refused", async () => {
    assert.equal((await plugin.call("upload", { url: `${site}/refuse` })).text, "413 no");
  });
  await plugin.close();
});

test("the SDK", async (t) => {
  const root = mkdtempSync(join(tmpdir(), "workbench "));
  t.after(() => rmSync(root, { recursive: true }));
  const plugin = await start({ flags: ["--dir", `root=${root}:rw`, "--env", "COLOUR=grön"] });

  await t.test("takes schemas from Valibot, and wraps a result that is not an object", async () => {
    const { tools } = await plugin.request("tools/list");
    const { inputSchema, outputSchema } = tools.find(({ name }) => name === "split");
    assert.deepEqual([inputSchema.required, outputSchema.properties.result.type], [["text"], "array"]);
    assert.deepEqual((await plugin.call("split", { text: "a,b" })).structuredContent, { result: ["a", "b"] });
  });

  await t.test("takes plain JSON Schema, and MCP's whole result", async () => {
    const result = await plugin.request("tools/call", {
      name: "double",
      arguments: { n: 2 },
      _meta: { colour: "red" },
    });
    assert.deepEqual([result.content[0].text, result.content[1].data], ["4", "AP8="]);
    assert.deepEqual(result.structuredContent, { meta: "red" });
    await assert.rejects(plugin.call("double", { n: "2" }), /integer/);
  });

  await t.test("waits for any thenable, and keeps a result's other members", async () => {
    const result = await plugin.request("tools/call", { name: "annotated", arguments: {} });
    assert.deepEqual(result.content, [{ type: "text", text: "a", annotations: { priority: 1 } }]);
    assert.equal(result._meta.colour, "red");
  });

  await t.test("gives each instance its own chance, clock and environment", async () => {
    const [first, second] = await Promise.all([plugin.call("chance"), plugin.call("chance")]);
    first.content.forEach(({ text }, index) => assert.notEqual(text, second.content[index].text));
    assert.equal((await plugin.call("environment")).text, "grön");
  });

  await t.test("reads and writes a granted folder, and no other", async () => {
    const file = async (verb, ...args) => JSON.parse((await plugin.call("file", { verb, args })).text);
    const long = "å".repeat(100_000);
    await file("makeFolder", "/root/sub");
    await file("write", "/root/a", long);
    await file("write", "/root/a", "!", { append: true });
    await file("rename", "/root/a", "/root/sub/b");
    assert.equal(readFileSync(join(root, "sub/b"), "utf8"), `${long}!`);
    assert.equal(await file("readText", "/root/sub/b"), `${long}!`);
    assert.equal((await file("stat", "/root/sub/b")).size, 200_001);
    assert.deepEqual(await file("list", "/root"), [{ name: "sub", type: "directory" }]);
    for (const path of ["/root/sub/b", "/root/sub"]) await file("remove", path);
    await assert.rejects(file("readText", "/root/sub/b"), /no such file/);
    await assert.rejects(file("readText", "/rooted/a"), /outside the folders/);
  });

  await t.test("asks every kind of question", async () => {
    const model = { role: "assistant", model: "m", content: { type: "text", text: "Hi" } };
    const answers = { sure: false, page: true, model, where: { roots: [{ uri: "file:///work" }] } };
    const { text } = await plugin.call("questions", {}, answers);
    assert.deepEqual(JSON.parse(text), [false, "accept", "Hi", [{ uri: "file:///work" }]]);
  });

  await t.test("gets a webhook from the harness", async () => {
    const delivery = { method: "PUT", query: "a=1", headers: { "X-Word": "hi" }, json: { é: 1 } };
    const response = await plugin.webhook("mirror", delivery);
    assert.deepEqual([response.status, await response.json()], [202, ["PUT", "?a=1", "hi", { é: 1 }]]);
    assert.equal((await plugin.webhook("mirror", { body: Uint8Array.of(49), sign: false })).status, 401);
    await assert.rejects(plugin.webhook("absent"), /the plugin has: mirror/);
  });

  await t.test("explains a mistake in place of trapping", async () => {
    const expected = {
      data: /not an object with \{answer\}/,
      forever: /nothing can settle/,
      late: /at the top level/,
      number: /Expected a string, not 7/,
      string: /only words/,
      timer: /JSON|property name/,
    };
    for (const [name, words] of Object.entries(expected)) await assert.rejects(plugin.call("mistake", { name }), words);
    assert.equal((await plugin.call("mistake", { name: "half" })).text, "\ufffd");
  });

  await t.test("narrows what it offers", async () => {
    await plugin.call("narrow");
    assert.equal((await plugin.request("tools/list")).tools.length, 1);
  });
  await plugin.close();
});

test("a harness that cannot start says so", async () => {
  await assert.rejects(start({ plugin: "missing.wasm" }), /The host has ended/);
});
