// Sends the console's forms, and keeps its live parts current. All markup comes from the host.

/** Where the key that every form needs is kept. Unlike a cookie, no other port can read it. */
const KEY = "vivarium-key";
const NOTICE = "vivarium-notice";
/** The least time between two requests for a page that waits for news, and for one that does not. */
const PACE = { waiting: 400, polling: 3000 };

/**
 * The markup that each child of a live part came with, before the reader opened or typed anything in it.
 * @type {WeakMap<Element, string>}
 */
const sources = new WeakMap();
let isPaused = false;
let hasTyped = false;

/** @param {string} selector @param {ParentNode} within */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/** Says whom this page was made for. The host refuses its requests while the browser is signed in as another. */
function asVisitor() {
  const visitor = all("[data-visitor]")[0]?.dataset.visitor;
  return new Headers(visitor ? { "console-visitor": visitor } : {});
}

/** @param {string} html */
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

/** @param {number} milliseconds */
const delay = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {string} selector @param {string} text @param {ParentNode} within */
function write(selector, text, within = document) {
  for (const element of all(selector, within)) if (element.textContent !== text) element.textContent = text;
}

/** @param {ParentNode} within */
function localizeTimes(within) {
  for (const element of all("time", within)) {
    const time = new Date(element.getAttribute("datetime") ?? "");
    const isToday = time.toDateString() === new Date().toDateString();
    element.title = time.toLocaleString();
    element.textContent = time.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
  }
}

/** @param {string} text */
async function announce(text) {
  write("#notice", text);
  await delay(4000);
  write("#notice", "");
}

/**
 * Makes a live part like a newer copy. Children that are the same stay, with their focus and selection.
 * @param {Element} part @param {Element} newer
 */
function merge(part, newer) {
  const wanted = new Map([...newer.children].map((child) => [child.outerHTML, child]));
  for (const child of [...part.children]) if (!wanted.has(sources.get(child) ?? "")) child.remove();
  let next = part.firstElementChild;
  for (const [source, child] of wanted) {
    if (next && sources.get(next) === source) {
      next = next.nextElementSibling;
      continue;
    }
    sources.set(child, source);
    localizeTimes(child);
    part.insertBefore(child, next);
  }
  while (part.children.length > wanted.size) part.lastElementChild?.remove();
}

/**
 * Loads the page again into its live parts. Gives the status, and where the page says to look next.
 * @param {string} address
 */
async function refresh(address) {
  const response = await fetch(address || location.href, { headers: asVisitor() }).catch(() => undefined);
  if (response) for (const banner of all("#switched")) banner.hidden = ![401, 412].includes(response.status);
  const text = await response?.text().catch(() => undefined);
  if (!response?.ok || text === undefined || isPaused) return { status: response?.status, address };
  const page = parse(text);
  // Read first, since merging moves elements out of the page.
  const working = all("[data-works]", page).map((token) => token.dataset.works);
  for (const part of all("[data-live]")) {
    const newer = page.getElementById(part.id);
    if (newer) merge(part, newer);
  }
  for (const banner of all("[data-edition]")) {
    const works = working.includes(banner.dataset.edition);
    banner.classList.toggle("good", works);
    banner.classList.toggle("warn", !works);
  }
  return { status: response.status, address: all("[data-follow]", page)[0]?.dataset.follow };
}

async function follow() {
  let address = all("[data-follow]")[0]?.dataset.follow;
  let isReached = true;
  while (address !== undefined) {
    await delay(address && isReached ? PACE.waiting : PACE.polling);
    if (document.hidden || isPaused) continue;
    const outcome = await refresh(address);
    // Loading the page again would lose what was typed, and a token that is shown or on its way.
    const mayLeave = !hasTyped && !document.querySelector("[data-edition], [aria-busy]");
    if (mayLeave && (outcome.status === 401 || outcome.status === 404)) return location.reload();
    [address, isReached] = [outcome.address, outcome.status === 200];
    showConnection(isReached);
  }
}

function showConnection(isReached = true) {
  write("#connection", isPaused ? "Paused" : isReached ? "Live" : "Reconnecting");
  document.getElementById("connection")?.classList.toggle("live", isReached && !isPaused);
}

/**
 * Keeps a new token in view, in place of an earlier text of it. It takes the focus, so a second Enter sends nothing.
 * @param {string} html
 */
function pin(html) {
  const banner = /** @type {HTMLElement} */ (parse(html).body.firstElementChild);
  for (const earlier of all("[data-token]")) if (earlier.dataset.token === banner.dataset.token) earlier.remove();
  all("#pinned")[0].prepend(banner);
  banner.focus();
}

/**
 * The form stays as it was typed, so what has changed is offered in another tab.
 * @param {HTMLFormElement} form
 */
function offerCurrentPage(form) {
  const link = Object.assign(document.createElement("a"), { href: location.href, target: "_blank" });
  link.textContent = "See the page as it is now";
  all(".failure", form)[0].append(" ", link);
}

/** @param {HTMLFormElement} form */
async function send(form) {
  const address = new URL(form.getAttribute("action") ?? "", location.href);
  const fields = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  const files = /** @type {HTMLInputElement | null} */ (form.querySelector("[type=file]"))?.files;
  if (files) address.search = `${fields}&${new URLSearchParams({ file: files[0]?.name ?? "" })}`;
  const headers = asVisitor();
  headers.set("console-key", localStorage.getItem(KEY) ?? "");
  const response = await fetch(address, { method: "POST", headers, body: files ? files[0] : fields });
  /** @type {{error?: string, key?: string, go?: string, notice?: string, html?: string, pin?: string}} */
  const answer = await response.json();
  if (answer.error !== undefined) {
    write(".failure", answer.error, form);
    if (response.status === 412) offerCurrentPage(form);
    return;
  }
  if (address.pathname === "/console/sign-out") localStorage.removeItem(KEY);
  if (answer.key) {
    localStorage.setItem(KEY, answer.key);
    return location.reload();
  }
  if (answer.go) {
    sessionStorage.setItem(NOTICE, answer.notice ?? "");
    return location.assign(answer.go);
  }
  if (answer.html !== undefined) {
    const output = all("output", form)[0];
    output.replaceChildren(...parse(answer.html).body.childNodes);
    return output.scrollIntoView({ block: "nearest" });
  }
  if (answer.pin) pin(answer.pin);
  if (answer.notice) announce(answer.notice);
  form.reset();
  await refresh("");
}

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  write(".failure, output", "", form);
  await send(form).catch(() => write(".failure", "The host did not answer. It may or may not have done this.", form));
  form.ariaBusy = null;
});

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.dataset.pause !== undefined) {
    isPaused = !isPaused;
    target.ariaPressed = String(isPaused);
    showConnection();
  } else if (target.dataset.dismiss !== undefined) {
    target.closest(".banner")?.remove();
  } else if (target.dataset.copy && navigator.clipboard) {
    await navigator.clipboard.writeText(target.dataset.copy);
    await announce("Copied");
  } else if (target.dataset.copy) {
    // Browsers keep the clipboard from pages on plain HTTP.
    getSelection()?.selectAllChildren(target.previousElementSibling ?? target);
  }
});

// A box for one value sends its form on Enter, as an input does, until it holds several lines.
document.addEventListener("keydown", (event) => {
  const box = event.target;
  if (!(box instanceof HTMLTextAreaElement && box.matches(".single"))) return;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || box.value.trim().includes("\n")) return;
  event.preventDefault();
  box.form?.requestSubmit();
});

document.addEventListener("input", () => (hasTyped = true));

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.name === "empty")) return;
  target.closest(".argument")?.querySelector("textarea")?.toggleAttribute("required", !target.checked);
});

// Another tab has signed in or out.
addEventListener("storage", ({ key }) => {
  if (key === KEY && document.getElementById("switched")) refresh("");
});

const welcome = all("[data-key]")[0]?.dataset.key;
if (welcome) {
  localStorage.setItem(KEY, welcome);
  location.replace("/console");
}
for (const child of all("[data-live] > *")) sources.set(child, child.outerHTML);
for (const current of all(".picker [aria-current]")) {
  const nav = /** @type {HTMLElement} */ (current.parentElement);
  nav.scrollTop = current.offsetTop - nav.clientHeight / 2;
}
localizeTimes(document);
announce(sessionStorage.getItem(NOTICE) ?? "");
sessionStorage.removeItem(NOTICE);
follow();
