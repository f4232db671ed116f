// The console does what its page showed. tests/e2e/hosting/console/browser/promises.rs names one visit.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const { browser: executablePath, visit, url, operator, token, ...given } = JSON.parse(process.argv[2]);
const home = `${url}/console/t/acme`;
const overview = `${home}/d/app`;
const tokens = `${url}/console/tokens?tenant=acme`;
const APP = "tenants/acme/deployments/app";

const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--no-proxy-server"] });
const context = await browser.newContext();
context.setDefaultTimeout(60_000);
const faults = [];

async function api(method, path, body) {
  const headers = { authorization: `Bearer ${operator}` };
  const response = await fetch(`${url}/api/${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return text && JSON.parse(text);
}

const deployment = () => api("GET", APP);
const ceiling = async () => (await api("GET", "tenants/acme")).ceiling;
const opens = async (text) => (await fetch(`${url}/api/me`, { headers: { authorization: `Bearer ${text}` } })).ok;

async function open(address) {
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto(address);
  return page;
}

const openPolicy = async () => open(`${home}/consent?name=app&plugin=${(await deployment()).digest}`);
const button = (within, name) => within.getByRole("button", { name, exact: true });
const field = (page, name) => page.locator(`[name="${name}"]`);
const see = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();
const shownTokens = async (page) => (await page.locator("main").innerText()).match(/viv_\w+/g) ?? [];

async function assertShows(locator, ...texts) {
  const shown = await locator.innerText();
  for (const text of texts) assert.ok(shown.includes(text), `${text} is not in:\n${shown}`);
}

/** Gives the status of the answer to the form that `act` sends. */
async function sent(page, act) {
  await page.bringToFront();
  const [response] = await Promise.all([page.waitForResponse((response) => response.request().method() === "POST"), act()]);
  return response.status();
}

/** Presses a button that leads to a page. */
async function accepted(page, name) {
  const loaded = page.waitForEvent("load");
  loaded.catch(() => {});
  assert.equal(await sent(page, () => button(page, name).click()), 200);
  await loaded;
}

/** Presses a button whose answer is shown on the same page. */
async function answered(page, name, within = page) {
  const status = await sent(page, () => button(within, name).click());
  await page.locator("[aria-busy]").waitFor({ state: "detached" });
  return status;
}

async function refused(page, name, why, within = page) {
  assert.ok((await sent(page, () => button(within, name).click())) >= 400, `${name} was accepted`);
  await see(page, ".failure", why);
}

async function signIn(text) {
  const page = await open(`${url}/console`);
  await page.getByLabel("Token").fill(text);
  await accepted(page, "Sign in");
  await page.close();
}

/** What the wrapped probe finds in its environment. */
async function variables() {
  const page = await open(`${overview}/tools?tool=facts`);
  await answered(page, "Run");
  return JSON.parse(await page.locator(".result > pre").textContent()).env;
}

async function saveSecret(name, enter) {
  const page = await open(`${overview}/secrets`);
  await page.locator('[name="secret"]:visible').fill(name);
  await enter(field(page, "value"), page);
  await accepted(page, "Save secret");
}

const visits = {
  async approve() {
    const propose = (dir) => api("PUT", APP, { plugin: given.upgrade, policy: { dir } });
    await propose(["root=docs"]);
    const page = await open(overview);
    await propose(["root=docs:rw"]);
    await refused(page, "Approve", "has changed since this page was loaded");
    await refused(page, "Reject", "has changed since this page was loaded");
    assert.deepEqual((await deployment()).policy.dir, []);

    await page.reload();
    await assertShows(page.locator(".attention"), "burrower", given.upgrade, "operator:admin", "+ folder: root=docs:rw", "MORE");
    await accepted(page, "Reject");
    assert.equal((await deployment()).pending, null);
    await propose(["root=docs"]);
    await page.reload();
    await accepted(page, "Approve");
    const { digest, policy } = await deployment();
    assert.deepEqual([digest, policy.dir], [given.upgrade, ["root=docs"]]);
  },

  async twoPolicies() {
    const [first, second] = [await openPolicy(), await openPolicy()];
    await field(first, "address").uncheck();
    await accepted(first, "Save policy");
    await field(second, "set.motto").fill("typed with care");
    await refused(second, "Save policy", "has changed since this page was loaded");
    assert.equal(await field(second, "set.motto").inputValue(), "typed with care");
    assert.deepEqual((await deployment()).policy.net, []);

    const [current] = await Promise.all([context.waitForEvent("page"), second.getByText("as it is now").click()]);
    assert.equal(await field(current, "address").isChecked(), false);
  },

  async twoCeilings() {
    const [first, second] = [await open(`${home}/ceiling`), await open(`${home}/ceiling`)];
    await field(first, "quota").fill("deployments=3");
    await accepted(first, "Save ceiling");
    await field(second, "net").fill("https://typed.example");
    await refused(second, "Save ceiling", "has changed since this page was loaded");
    assert.equal(await field(second, "net").inputValue(), "https://typed.example");
    await refused(second, "Delete tenant", "has changed since this page was loaded");
    assert.deepEqual((await ceiling()).quota, { deployments: "3" });
  },

  async twoRollbacks() {
    const [first, second] = [await open(overview), await open(overview)];
    await accepted(first, "Roll back");
    await refused(second, "Roll back", "has changed since this page was loaded");
    await refused(second, "Delete deployment", "has changed since this page was loaded");
    assert.equal((await deployment()).version, "0.2.0");
  },

  async saveWhileWaiting() {
    const page = await openPolicy();
    await api("PUT", APP, { plugin: given.upgrade });
    await field(page, "dir").selectOption("root=docs");
    await accepted(page, "Save policy");
    const { pending, policy } = await deployment();
    assert.deepEqual([pending?.upgrade, policy.dir], ["0.2.0", ["root=docs"]]);
    await assertShows((await openPolicy()).locator("main"), "goes on waiting");
  },

  async untouched() {
    const [{ policy }, whole] = [await deployment(), await ceiling()];
    for (const lowered of [{ ...whole, dir: { docs: { ...whole.dir.docs, write: false } } }, {}]) {
      await api("PUT", "tenants/acme/ceiling", lowered);
      const page = await openPolicy();
      await accepted(page, "Save policy");
      assert.deepEqual((await deployment()).policy, policy);
    }
    const page = await openPolicy();
    await assertShows(field(page, "dir").locator(":checked"), "docs, read and write (above the ceiling)");
    await field(page, "dir").selectOption("");
    await accepted(page, "Save policy");
    assert.deepEqual((await deployment()).policy, { ...policy, dir: [] });
  },

  async upgradeToWrapped() {
    const page = await open(`${home}/consent?name=app&plugin=${given.upgrade}`);
    assert.equal(await field(page, "secret.token").count(), 1, "the form does not list the secret");
    await assertShows(page.locator("label", { has: field(page, "secret.token") }), "gets what is stored", "authorization");
    const lost = page.locator(".card", { hasText: "What it takes away" });
    await assertShows(lost, "setting: api=https://site.example", "tool: send", "secret token in query:key");

    await api("PUT", APP, { plugin: given.upgrade, policy: {} });
    const card = (await open(overview)).locator(".attention");
    await assertShows(card.locator(".facts > div", { hasText: "Secrets" }), "token");
    await assertShows(card, "- setting: api=https://site.example", "- tool: send");
  },

  async secretForWrapped() {
    await variables();
    await saveSecret("API_KEY", (box) => box.fill("an admin's own"));
    assert.equal((await variables()).API_KEY, "an admin's own");
    assert.equal(await (await open(overview)).locator(".attention").count(), 0);
  },

  async pastePem() {
    const pem = "-----BEGIN PRIVATE KEY-----\nbm90IGEga2V5\nYXQgYWxs\n-----END PRIVATE KEY-----";
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    const paste = async (box, page) => {
      await page.evaluate((text) => navigator.clipboard.writeText(text), `${pem}\n`);
      await box.press("ControlOrMeta+a");
      await box.press("ControlOrMeta+v");
      assert.equal(await box.inputValue(), `${pem}\n`);
    };
    await saveSecret("FIRST", paste);
    await saveSecret("SECOND", (box) => box.fill("to be replaced"));
    const page = await openPolicy();
    for (const name of ["secret.SECOND", "env.CERTIFICATE"]) await paste(field(page, name), page);
    await accepted(page, "Save policy");
    const { FIRST, SECOND, CERTIFICATE } = await variables();
    assert.deepEqual([FIRST, SECOND, CERTIFICATE], [pem, pem, `${pem}\n`]);
  },

  async requiredArgument() {
    const page = await open(`${overview}/tools?tool=write_file`);
    await field(page, "text.path").fill("notes.txt");
    await button(page, "Run").click();
    await page.locator(".result, [name='text.content']:user-invalid").waitFor();
    assert.equal(readFileSync(given.file, "utf8"), "ferns");
    await page.getByRole("checkbox", { name: "Send it empty" }).check();
    assert.equal(await answered(page, "Run"), 200);
    assert.equal(readFileSync(given.file, "utf8"), "");
  },

  async tokenOnAPhone() {
    const page = await open(tokens);
    await page.setViewportSize({ width: 360, height: 640 });
    const assertInView = async () => {
      assert.equal((await shownTokens(page)).length, 1, "the token is gone");
      const { x, y, width, height } = await page.getByText("viv_").boundingBox();
      assert.ok(x >= 0 && y >= 0 && x + width <= 360 && y + height <= 640, "the token is off screen");
    };
    await page.getByLabel("Name").fill("phone");
    await sent(page, () => page.keyboard.press("Enter"));
    await page.locator("[aria-busy]").waitFor({ state: "detached" });
    await assertInView();
    await page.keyboard.press("Enter");
    await assertInView();
    await answered(page, "Revoke", page.getByRole("row", { name: "spare-0" }));
    for (const top of [0, 10_000]) {
      await page.evaluate(`scrollTo(0, ${top})`);
      await assertInView();
    }
    assert.ok(await opens((await shownTokens(page))[0]));
    await button(page, "Dismiss").click();
    assert.deepEqual(await shownTokens(page), []);
  },

  async rotate() {
    const page = await open(tokens);
    const row = (name) => page.getByRole("row").filter({ has: page.getByText(name, { exact: true }) });
    await answered(page, "Rotate", row("laptop"));
    await answered(page, "Rotate", row("laptop"));
    const shown = await shownTokens(page);
    assert.deepEqual(await Promise.all(shown.map(opens)), [true]);
    await assertShows(row("lapsed"), "Expired");
    assert.equal(await button(row("lapsed"), "Rotate").count(), 0);

    await api("POST", "tenants/acme/tokens/laptop/rotate");
    await page.getByText("has since expired, or been rotated").waitFor();
    assert.deepEqual(await shownTokens(page), []);

    // Rotating one's own token ends the sign-in, and the page must outlast that.
    await answered(page, "Rotate", row("ada"));
    await page.waitForResponse((response) => response.status() === 401);
    await page.getByText("no longer signed in as ada").waitFor();
    assert.deepEqual(await Promise.all((await shownTokens(page)).map(opens)), [true]);
  },

  async twoLines() {
    const [before, page] = [await ceiling(), await open(`${home}/ceiling`)];
    for (const name of ["limit", "quota"]) {
      for (const second of ["memory", "Memory"]) {
        await field(page, name).fill(`memory=64MiB\n${second}=32MiB`);
        await refused(page, "Save ceiling", /`memory` is given twice/i);
      }
      await field(page, name).fill("");
    }
    assert.deepEqual(await ceiling(), before);
  },

  async someoneElse() {
    const first = await open(tokens);
    const switchTo = async (text) => {
      await accepted(await open(`${url}/console`), "Sign out");
      await signIn(text);
    };
    await first.getByLabel("Name").fill("made-by-ada");
    const quiet = await open(`${home}/deploy`);
    await switchTo(operator);
    await refused(first, "Create token", "signed in as someone else");
    await quiet.getByText("no longer signed in as ada").waitFor();
    assert.equal(await quiet.locator(".account").isVisible(), false);

    await switchTo(token);
    await quiet.locator(".account").waitFor();
    assert.equal(await answered(first, "Create token"), 200);
    const { entries } = await api("GET", "tenants/acme/audit?action=token.create");
    assert.deepEqual(entries.filter(({ subject }) => subject === "made-by-ada").map(({ actor }) => actor), ["ada"]);
  },

  async noTools() {
    let page = await openPolicy();
    assert.ok(!(await page.content()).includes("Empty means all"), "no tool reads as every tool");
    await assertShows(field(page, "tools").locator(":checked"), "None");
    await accepted(page, "Save policy");
    assert.deepEqual((await deployment()).policy.tool, []);

    page = await openPolicy();
    await field(page, "tools").selectOption("some");
    await refused(page, "Save policy", "choose all or none");
    await field(page, "tool").fill("read");
    await accepted(page, "Save policy");
    assert.deepEqual((await deployment()).policy.tool, ["read"]);

    page = await openPolicy();
    await field(page, "tools").selectOption("all");
    await accepted(page, "Save policy");
    assert.equal((await deployment()).policy.tool, undefined);
  },
};

try {
  await signIn(token);
  await visits[visit]();
  assert.deepEqual(faults, []);
} catch (error) {
  for (const page of context.pages()) console.error(`At ${page.url()}:\n${await page.locator("body").innerText()}`);
  throw error;
} finally {
  await browser.close();
}
