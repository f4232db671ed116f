// Notes which variables the server looks for in vain. The host reads the report to say which flag would cure a failure.

/** The host keeps only the end of a server's output. */
const REPORTED = 12;
const KEPT = 256;
/** Libraries look for these, and do without. */
const OPTIONAL =
  /^(NODE_|OTEL_|npm_|XDG_|LC_|TERM|DEBUG|DOTENV|VIVARIUM_)|(^|_)(PROXY|COLORS?|DEBUG)$|^(CI|OSTYPE|\w+_DEPRECATION|HOME|LANG|PATH|TE?MP(DIR)?|TZ)$/i;

/** In the order of their last reading. */
const missing = new Set();

export function watched(env) {
  return new Proxy(env, {
    get(_target, name) {
      const value = env[name];
      if (value === undefined && typeof name === "string" && /^[A-Z]/.test(name) && !OPTIONAL.test(name)) {
        missing.delete(name);
        missing.add(name);
        if (missing.size > KEPT) missing.delete(missing.values().next().value);
      }
      return value;
    },
    set: (_target, name, value) => Reflect.set(env, name, value),
  });
}

/** Keys and addresses come before the rest, which are mostly options. */
export function report() {
  const names = [...missing].filter((name) => !(name in process.env));
  const likely = names.filter((name) => /(TOKEN|KEY|SECRET|PASSWORD|URL|URI|DSN)$/.test(name));
  const chosen = new Set([...names.slice(-REPORTED / 2), ...likely.slice(-REPORTED / 2)]);
  const listed = names.filter((name) => chosen.has(name));
  if (listed.length > 0) console.error(`The server looked for variables that are not set: ${listed.join(", ")}`);
  missing.clear();
}
