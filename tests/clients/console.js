// One visit to the console in Chromium. tests/e2e/hosting/console.rs sets the host up, and passes what is read here.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const { browser: executablePath, url, token, html, files, site, elsewhere } = JSON.parse(process.argv[2]);
const home = `${url}/console/t/acme`;

const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--no-proxy-server"] });
const context = await browser.newContext();
context.setDefaultTimeout(60_000);
const faults = [];
const page = await open();

async function open() {
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : faults.push("a plugin's script ran")));
  return page;
}

const press = (name) => page.getByRole("button", { name, exact: true }).click();
const visit = (name) => page.getByRole("link", { name, exact: true }).click();
const see = (selector, text, where = page) => where.locator(selector).filter({ hasText: text }).first().waitFor();

/** The plugin's markup is there letter for letter, and made no element. */
async function seeAsText(selector, label, where = page) {
  await see(selector, `${label} ${html}`, where);
  assert.equal(await where.locator(".planted, body script").count(), 0, `${label} became markup`);
}

async function upload(file) {
  await page.getByLabel("Plugin file").setInputFiles(file);
  await press("Review");
}

async function run(tool, values = {}) {
  await page.goto(`${home}/d/polyglot/tools?tool=${tool}`);
  for (const [name, value] of Object.entries(values)) await page.locator(`[name$=".${name}"]`).fill(value);
  await press("Run");
  return page.locator(".result > pre, .failure:not(:empty)").first().textContent();
}

async function signIn() {
  await page.goto(`${url}/console`);
  await page.getByLabel("Token").fill("viv_wrong");
  await press("Sign in");
  await see("[role=alert]", "unknown, revoked or expired");
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await see("main", "No deployments yet");
  assert.equal(await page.evaluate("document.cookie"), "");
}

async function deployWithConsent() {
  await visit("Deploy a plugin");
  await upload(files.misnamed);
  await see("[role=alert]", '"<b>x</b>" is not a name');
  assert.equal(await page.locator("main b").count(), 0);

  await upload(files.first);
  for (const label of ["description", "version", "feature"]) await seeAsText(".split", label);
  await seeAsText("label", "setting");
  await see(".banner", "invisible characters");
  await see("mark", "<U+202E>");
  await see(".choice", "Above the ceiling");
  await page.locator('[name="set.motto"]').fill(html);
  await page.locator('[name="secret.key"]').fill("a secret value");
  await page.locator("[name=address]").check();
  await press("Allow and deploy");
  await see("[role=alert]", "ceiling does not allow the address https://site.example");

  // What was typed is still there.
  await page.locator("[name=address]").uncheck();
  await page.locator('[name="set.site"]').fill(site);
  await press("Allow and deploy");
  await see("#health", "Running");
  await seeAsText(".heading", "description");
  await visit("Secrets");
  await see("td", "key");
  assert.ok(!(await page.content()).includes("a secret value"));
}

async function tryTools() {
  assert.equal(await run("greet", { name: html }), `Hello, ${html}!`);
  await seeAsText(".prose", "tool");
  assert.deepEqual(JSON.parse(await run("total", { numbers: "[1, 2, 3]" })), { sum: 6, count: 3 });
  assert.match(await run("total", { numbers: "one" }), /`numbers` must be/);
}

async function watchActivity() {
  const watcher = await open();
  await watcher.goto(`${home}/d/polyglot/activity`);
  await see("#events", "No events yet", watcher);
  assert.equal(await run("announce", { text: `event ${html}` }), "pushed");
  await seeAsText("#events", "event", watcher);
  await run("motto");
  await seeAsText("#logs", "motto:", watcher);

  assert.match(await run("fetch", { url: site }), /may not reach/);
  await watcher.locator("#denials").getByRole("button", { name: "Allow" }).click();
  await see("#denials", "Allowed since", watcher);
  assert.equal(await run("fetch", { url: site }), "200 reached");
  await watcher.close();
  await visit("Permissions");
  await page.getByRole("row", { name: `Reach ${site}` }).getByText("Allowed", { exact: true }).waitFor();
}

async function upgradeAndRollBack() {
  await visit("Upgrade");
  await upload(files.second);
  await see(".diff", "MORE");
  await press("Allow and upgrade");
  await see("td", "2.0.0");
  assert.equal(await run("motto"), html);
  assert.equal(await run("fetch", { url: site }), "200 reached");
  await visit("Overview");
  await press("Roll back");
  await seeAsText(".facts", "version");
}

async function readUsage() {
  await visit("Usage");
  const chart = page.locator(".chart", { hasText: "Events" });
  assert.equal(await chart.locator("strong").textContent(), "1");
  assert.equal(await chart.locator('.bar[height="100.0"]').count(), 1);
  await see(".meters label", /deployments\s*1 of/);
}

async function fitAPhone() {
  await page.setViewportSize({ width: 360, height: 740 });
  const ofDeployment = ["", "/permissions", "/activity", "/delivery", "/tools", "/secrets"].map((tab) => `${home}/d/polyglot${tab}`);
  const ofTenant = ["usage", "tokens", "audit"].map((name) => `${url}/console/${name}?tenant=acme`);
  for (const address of [home, `${home}/deploy`, `${home}/ceiling`, ...ofDeployment, ...ofTenant]) {
    assert.equal((await page.goto(address)).status(), 200, address);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360, address);
    assert.equal(await page.locator(".planted, body script").count(), 0, address);
  }
}

/** Another port of the same host is the same site, so the browser does send it the cookie. */
async function actFromAnotherOrigin() {
  const remove = `${home}/d/polyglot/remove`;
  const key = await page.evaluate("localStorage.getItem('vivarium-key')");
  const other = await context.newPage();
  await other.goto(elsewhere);
  const outcomes = await other.evaluate(
    ({ remove, home, key }) =>
      Promise.allSettled([
        fetch(remove, { method: "POST", credentials: "include", mode: "no-cors" }),
        fetch(remove, { method: "POST", credentials: "include", headers: { "console-key": key } }),
        fetch(home, { credentials: "include" }),
      ]).then((all) => all.map(({ status }) => status)),
    { remove, home, key },
  );
  assert.deepEqual(outcomes, ["rejected", "rejected", "rejected"]);

  await other.setContent(`<iframe src="${home}"></iframe><form method="post" action="${remove}"><button>Win</button></form>`);
  assert.equal(await other.frameLocator("iframe").locator(".brand").count(), 0);
  const [response] = await Promise.all([other.waitForResponse(remove), other.getByRole("button").click()]);
  assert.match(await response.request().headerValue("cookie"), /vivarium/);
  assert.equal(response.status(), 403);
  await other.close();
}

async function signOut() {
  await page.goto(home);
  await see(".tile", "polyglot");
  await press("Sign out");
  await see("h1", "Sign in");
  assert.deepEqual(await context.cookies(), []);
}

try {
  for (const step of [signIn, deployWithConsent, tryTools, watchActivity, upgradeAndRollBack, readUsage]) await step();
  for (const step of [fitAPhone, actFromAnotherOrigin, signOut]) await step();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(`At ${page.url()}:\n${await page.locator("body").innerText()}`);
  throw error;
} finally {
  await browser.close();
}
